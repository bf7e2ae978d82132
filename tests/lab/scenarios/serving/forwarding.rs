//! `ForwardTo=` and `Discover=`.

use super::{QUICK_CHECK, answers, cluster, cure, front, machine, make_sick, server};
use super::{listed, wait_answers, wait_listed};
use fleet_lab::{AGENT_TTL, LOAD_CLIENTS, Lab, holds_for, package, scenarios, secs};

scenarios![
    #[main]
    a_single_copy_is_updated_and_swapped_without_loss,
    the_last_good_list_outlasts_the_agent_etcd_and_a_boot,
    a_power_cut_loses_only_what_was_in_flight,
    the_package_is_replaced_before_a_reboot_without_loss,
    the_clients_address_is_passed_on,
    nginx_ends_tls_and_follows_the_list,
    a_failed_reload_is_told_and_repeated,
];

fn a_single_copy_is_updated_and_swapped_without_loss(lab: &Lab) {
    let host = machine(lab);
    host.put("app/blue.service", server("v1", QUICK_CHECK));
    host.put("app/green.service", server("v1", "Port=auto"));
    host.put("app/front.socket", front("ForwardTo=blue.service"));
    host.run("fleetctl apply app");
    assert_eq!(answers(&host), "blue v1");
    let forwarder = host.invocation_id("fleet-forward@front.service");

    let load = lab.load(&format!("http://{}/slow/0.05", host.ip()));
    host.put("app/blue.service", server("v2", QUICK_CHECK))
        .run("fleetctl apply app");
    assert_eq!(answers(&host), "blue v2");
    host.run("systemctl restart blue && fleetctl restart blue");
    host.put("app/front.socket", front("ForwardTo=green.service"))
        .run("fleetctl apply app");
    wait_answers(&host, "green v1");
    host.put("app/front.socket", front("ForwardTo=grene.service"));
    host.fails("fleetctl apply app")
        .says("ForwardTo=grene.service names no unit that exists");
    assert_eq!(host.invocation_id("fleet-forward@front.service"), forwarder);
    host.run("systemctl restart fleet-forward@front");
    assert_eq!(host.out("curl -s http://[::1]/"), "green v1");
    load.assert_none_lost();

    // With no agent to say so, the boot would find the list that the shutdown had emptied.
    host.put("app/front.socket", front("ForwardTo=green.service"))
        .run("fleetctl apply app");
    host.run("systemctl mask fleet.service");
    host.reboot();
    assert_eq!(answers(&host), "green v1");
}

fn the_last_good_list_outlasts_the_agent_etcd_and_a_boot(lab: &Lab) {
    let cluster = cluster(lab, 2);
    let [a, b] = cluster.hosts();
    let rules = format!("{QUICK_CHECK}\nInstances=2\nMachineMetadata=name=b");
    a.put("app/web@.service", server("v1", &rules));
    a.put("app/front.socket", front("ForwardTo=web@.service"));
    a.run("fleetctl apply app");
    let both = "web@1 v1 web@2 v1";
    wait_answers(a, both);
    make_sick(b, "web@1");
    wait_answers(a, "web@2 v1");
    cure(b, "web@1");
    wait_answers(a, both);

    cluster.etcd.freeze();
    holds_for(AGENT_TTL + secs(2), "both answer", || answers(a) == both);
    cluster.etcd.thaw();
    a.wait_machines(2);
    a.wait_for("fleetctl health");
    assert_eq!(answers(a), both);

    cluster.etcd.ctl(&["del", "--prefix", "/"]);
    a.wait_for("journalctl -u fleet | grep 'on hold'");
    assert_eq!(answers(a), both);

    cluster.etcd.kill();
    a.run("systemctl mask fleet.service");
    a.power_cut().boot();
    assert_eq!(answers(a), both);
}

fn a_power_cut_loses_only_what_was_in_flight(lab: &Lab) {
    let cluster = cluster(lab, 2);
    let [a, b] = cluster.hosts();
    a.put("app/web.service", server("v1", "Port=8000\nGlobal=true"));
    a.put("app/front.socket", front("ForwardTo=web.service"));
    a.run("fleetctl apply app");
    wait_listed(a, "web", "web web");

    let load = lab.load(&format!("http://{}/", a.ip()));
    a.run("curl -sf localhost/slow/1");
    b.cut();
    b.power_cut();
    wait_listed(a, "web", "web");
    let tally = load.stop();
    assert!(
        tally.lost <= LOAD_CLIENTS && tally.answered > 20,
        "{}",
        tally.report
    );
    assert_eq!(
        a.out("fleetctl endpoints web"),
        format!("{}:8000 web.service", a.ip())
    );

    b.heal();
    b.boot();
    wait_listed(a, "web", "web web");
}

fn the_package_is_replaced_before_a_reboot_without_loss(lab: &Lab) {
    let cluster = cluster(lab, 2);
    let [a, b] = cluster.hosts();
    let rules = format!("{QUICK_CHECK}\nGlobal=true");
    a.put("app/web.service", server("v1", &rules))
        .put("app/front.socket", front("ForwardTo=web.service"))
        .run("fleetctl apply app");
    wait_listed(a, "web", "web web");
    assert_eq!(answers(b), "web v1");
    let units = "fleet.service web.service fleet-check@web.service fleet-forward@front.service";
    let runs = || b.out(format!("systemctl show --value -p InvocationID {units}"));
    let before = runs();
    let [here, there] = [a, b].map(|it| lab.load(&format!("http://{}/slow/0.05", it.ip())));

    b.upload(package(), "/root/new.deb");
    let upgrade = "dpkg -i /root/new.deb && touch /root/done && \
                   until test -e /root/go; do sleep 0.1; done";
    let reboot = a.spawn(format!("fleetctl reboot b --before '{upgrade}'"));
    b.wait_for("test -e /root/done && fleetctl list-machines");
    let after = runs();
    let pairs = before.split_whitespace().zip(after.split_whitespace());
    let restarted = Vec::from_iter(pairs.map(|(old, new)| old != new));
    assert_eq!(restarted, [true, false, false, false], "{units}");
    there.assert_none_lost();

    b.put("go", "").await_reboot();
    reboot.wait().succeeded().says("Rebooted 1 machine");
    here.assert_none_lost();
}

fn the_clients_address_is_passed_on(lab: &Lab) {
    let host = machine(lab);
    host.put("app/web.service", server("proxied", "Port=auto"));
    host.put(
        "app/front.socket",
        front("ForwardTo=web.service\nProxyProtocol=yes"),
    );
    host.run("fleetctl apply app");
    let asked = lab.spawn_on_switch(format!("curl -s -m 20 {}", host.ip()));
    assert_eq!(asked.wait().text(), "10.77.0.1");
}

fn nginx_ends_tls_and_follows_the_list(lab: &Lab) {
    lab.add_packages(&["nginx-light", "ssl-cert"]);
    let host = machine(lab);
    host.run(
        "cp -r /usr/share/doc/fleet-node/examples/tls . && make-ssl-cert generate-default-snakeoil",
    );
    host.fails("fleetctl apply tls")
        .says("Discover=web@.service names no unit that exists");
    let apply = |version, count| {
        let unit = server(version, &format!("Port=auto\nInstances={count}"));
        host.put("app/web@.service", unit).run("fleetctl apply app");
    };
    apply("v1", 2);
    host.wait_for("curl -skf https://localhost | grep v1");
    let edge = host.invocation_id("edge.service");

    let load = lab.load(&format!("https://{}/", host.ip()));
    apply("v2", 3);
    host.wait_for("curl -skf https://localhost | grep 'web@3 v2'");
    apply("v2", 1);
    load.assert_none_lost();

    assert_eq!(listed(&host, "web"), "web@1");
    assert_eq!(
        host.read("/run/fleet/endpoints/web@.service").trim(),
        host.out("fleetctl endpoints web")
    );
    assert_eq!(host.invocation_id("edge.service"), edge);
}

fn a_failed_reload_is_told_and_repeated(lab: &Lab) {
    let host = machine(lab);
    host.put("web@.service", server("v1", "Port=auto"));
    host.put(
        "user.service",
        "[Service]\nExecStart=/bin/sleep infinity\nExecReload=/usr/bin/test ! -e /run/refuse\n\
         ExecReload=/bin/cp /run/fleet/endpoints/web@.service /run/read\n\
         [X-Fleet]\nReadySec=0\nDiscover=web@.service\n",
    );
    host.run("fleetctl start web@1 && fleetctl start user && touch /run/refuse");
    host.run("fleetctl start web@2");
    host.wait_for("fleetctl health | grep 'its reload ended with the result failed'");

    // The change outlasts the agent.
    host.run("systemctl stop fleet.service && rm /run/refuse");
    host.wait_for("fleetctl health && grep web@2 /run/read");
}
