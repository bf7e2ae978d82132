//! What reaches the inside of a container, pods, and boots.

use super::{GENERATOR, boot_without_agent, container, machine};
use fleet_lab::{Lab, scenarios};

scenarios![
    #[long]
    a_container_has_its_files_and_boots_with_no_agent,
    #[long]
    containers_share_a_pod_and_a_volume,
    #[long]
    secrets_and_code_reach_a_container_and_no_secret_reaches_the_disk,
    #[long]
    a_container_can_be_a_job,
];

fn a_container_has_its_files_and_boots_with_no_agent(lab: &Lab) {
    let a = machine(lab, "v1");
    let own = "User=1000\nVolume=data.volume:/data:U\nEnvironmentFile=web.env\n\
               [X-Fleet]\nPort=8080\nFile=key\nConfig=web.env\nReadySec=0";
    a.put("app/web.container", container("v1", own));
    a.put(
        "app/web.container.d/a.conf",
        "[Container]\nEnvironment=A=1\n",
    );
    a.put("app/web.service.d/a.conf", "[Service]\nNice=3\n");
    a.put("app/data.volume", "[Volume]\n");
    a.put("app/key", "open ").put("app/web.env", "B=2\n");
    let inside = "podman exec systemd-web sh -c \
                  'echo $A $B $PORT $(cat $CREDENTIALS_DIRECTORY/key $FLEET_CONFIG/web.env /data/note)'";

    a.run("fleetctl lint app; fleetctl apply app");
    a.run("podman exec systemd-web sh -c 'echo kept >/data/note'");
    assert_eq!(a.out(inside), "1 2 8080 open B=2 kept");
    assert_eq!(a.property("web.service", "Nice"), "3");
    assert_eq!(a.property("web.service", "NeedDaemonReload"), "no");

    a.put("app/data.volume", "[Volume]\nCopy=no\n");
    a.run("fleetctl apply --dry-run app").says("+Copy=no");
    a.put("app/data.volume", "[Volume]\n");

    let (run, reloads) = (a.invocation_id("web.service"), a.count_reloads());
    a.run("systemctl restart fleet");
    assert_eq!(a.out("fleetctl apply app"), "Nothing to change");
    assert_eq!((a.invocation_id("web.service"), reloads()), (run, 0));

    // The registry is not started either.
    boot_without_agent(&a);
    a.wait_active("web.service");
    a.wait_for("curl -sf localhost:8080");
    assert_eq!(a.out(inside), "1 2 8080 open B=2 kept");

    let run = a.invocation_id("web.service");
    a.run("systemctl unmask fleet.service; systemctl start fleet.socket fleet.service");
    a.wait_for("fleetctl health");
    assert_eq!(a.invocation_id("web.service"), run);
    a.run("fleetctl restart web; fleetctl destroy web");
    assert_eq!(a.out("podman ps -aq; podman volume ls -q"), "systemd-data");
}

fn containers_share_a_pod_and_a_volume(lab: &Lab) {
    let a = machine(lab, "v1 v2");
    let member = |version, port| {
        let own =
            format!("Pod=shop.pod\nVolume=data.volume:/data\n[X-Fleet]\nPort={port}\nReadySec=0");
        container(version, &own).replace("Network=host\n", "")
    };
    a.put(
        "app/shop.pod",
        "[Pod]\nNetwork=host\n[X-Fleet]\nFailover=no\nReadySec=0\n",
    );
    a.put("app/data.volume", "[Volume]\n");
    a.put("app/web.container", member("v1", 8080));
    a.put("app/side.container", member("v1", 8081));

    a.run("fleetctl apply --strict app");
    let members = "podman ps -f pod=systemd-shop --format '{{.Names}}' | sort | xargs";
    assert_eq!(
        a.out(members),
        "systemd-shop-infra systemd-side systemd-web"
    );
    a.run("podman exec systemd-web touch /data/x; podman exec systemd-side test -e /data/x");

    let (pod, web) = (
        a.invocation_id("shop-pod.service"),
        a.invocation_id("web.service"),
    );
    a.run("rm app/side.container; fleetctl apply --prune app");
    assert_eq!(a.invocation_id("web.service"), web);
    assert!(a.is_active("data-volume.service") && a.is_loaded("data-volume.service"));
    a.put("app/web.container", member("v2", 8080))
        .run("fleetctl apply app");
    assert_eq!(a.out("curl -s localhost:8080"), "v2");
    assert_eq!(a.invocation_id("shop-pod.service"), pod);

    a.run("sed -i 's/^Network=host/&\\nPodName=other/' app/shop.pod; fleetctl apply app");
    assert_eq!(
        a.out("podman ps -f name=systemd-web --format '{{.PodName}}' --pod"),
        "other"
    );
    boot_without_agent(&a);
    a.wait_for("curl -sf localhost:8080");
}

fn secrets_and_code_reach_a_container_and_no_secret_reaches_the_disk(lab: &Lab) {
    let a = machine(lab, "v1");
    let own = "User=1000\nVolume=data.volume:/data:U\n[Service]\nExecStartPre=/bin/true\n\
               [X-Fleet]\nSecret=key\nSecretEnvironment=PASSWORD=password\nArtifact=code-{{ENV}}\n\
               Port=auto\nReadySec=0";
    a.put("app/web.container", container("v1", own));
    a.put("app/data.volume", "[Volume]\nLabel=kept=yes\n");
    a.put("app/code-{{ENV}}/main", "code");
    // Made there, so that the search does not find this scenario's own commands.
    let set = |name, number| format!("printf 'sesame-%s' {number} | fleetctl secret set {name}");
    a.run(set("key", 1));
    a.run(set("password", 2));
    let exec = "podman --transient-store exec systemd-web sh -c";
    let inside = format!(
        "{exec} 'echo $(cat $CREDENTIALS_DIRECTORY/key) $PASSWORD $(cat /data/note $FLEET_ARTIFACT/main)'"
    );
    let traces = "grep -rlas 'sesame-[0-9]' /etc /root /tmp /var || true";

    a.run("fleetctl apply --var ENV=prod app");
    a.run(format!("{exec} 'echo kept >/data/note'"));
    assert_eq!(a.out(&inside), "sesame-1 sesame-2 kept code");
    assert_eq!(a.out(traces), "");
    assert_eq!(
        a.out("podman --transient-store volume ls -q -f label=kept=yes"),
        "systemd-data"
    );
    a.fails("setpriv --reuid 1000 cat /run/fleet-containers/web.service/key");

    a.run(set("password", 3));
    assert_eq!(a.out(&inside), "sesame-1 sesame-3 kept code");

    boot_without_agent(&a);
    a.wait_active("web.service");
    assert_eq!(a.out(&inside), "sesame-1 sesame-3 kept code");
    assert_eq!(a.out(traces), "");
    a.run("systemctl stop web.service");
    assert_eq!(
        a.out("grep -rlas 'sesame-[0-9]' /run/fleet-containers /run/crun || true"),
        ""
    );
}

fn a_container_can_be_a_job(lab: &Lab) {
    let a = machine(lab, "v1");
    let job = |word, rules| {
        let own = format!(
            "Volume=/srv:/srv\nExec=sh -c 'echo {word} >>/srv/diary'\n\
             [Service]\nType=oneshot\n[X-Fleet]\n{rules}"
        );
        container("v1", &own)
    };
    a.put("app/migrate.container", job("migrated", "RunOnce=yes"));
    a.put("app/tick.container", job("ticked", ""));
    a.put(
        "app/tick.timer",
        "[Timer]\nOnActiveSec=1ms\nAccuracySec=1ms\n[X-Fleet]\nStartAfter=migrate.service\n",
    );
    a.run(format!("mv {GENERATOR} .; systemctl restart fleet"));
    a.fails("fleetctl apply app")
        .says("systemctl restart fleet");

    a.run(format!(
        "mv podman-system-generator {GENERATOR}; systemctl restart fleet"
    ));
    a.wait_for("grep ticked /srv/diary && fleetctl health");
    a.run("fleetctl apply app");
    assert_eq!(a.read("/srv/diary"), "migrated\nticked\n");
}
