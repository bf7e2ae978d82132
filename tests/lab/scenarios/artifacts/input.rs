//! Kinds of artifact, and those that must fail before anything stops.

use super::{ROOT, build, count, unit, wait_runs};
use fleet_lab::{Lab, scenarios};

scenarios![each_kind_is_unpacked_and_a_bad_one_stops_nothing];

fn each_kind_is_unpacked_and_a_bad_one_stops_nothing(lab: &Lab) {
    let host = lab.bare_host("a");
    host.run(format!("mkdir {ROOT}"));
    host.small_disk(ROOT, 32);
    host.install_fleet();
    let apply = |artifact: &str| {
        host.put("app/web.service", unit(artifact, ""));
        host.try_run("fleetctl apply app")
    };

    let single = format!("[Service]\nExecStart={ROOT}/%n/sleep 1d\n[X-Fleet]\nArtifact=bin/sleep");
    host.put("one/one.service", single);
    host.run("mkdir one/bin; cp /usr/bin/sleep one/bin; fleetctl apply one");

    build(&host, "code", "gzip", 10);
    host.run(
        "mkdir app; chmod 6777 code/bin/run; mknod code/null c 1 3; tar czf app/a.tgz -C code .",
    );
    apply("a.tgz").succeeded();
    wait_runs(&host, "web.service", "gzip");
    let modes = host.out(format!(
        "cd {ROOT}/web.service; stat -c '%n %a' * bin/run | xargs"
    ));
    assert_eq!(modes, "bin 755 noise 444 version 444 bin/run 555");
    let run = host.invocation_id("web.service");

    host.run(
        "tar cf app/up.tar -P -C code ../code/version; head -c 150 app/a.tgz >app/cut.tgz
         ln -s /etc code/etc; tar cf app/link.tar -C code .; cp -a code app/linked; rm code/etc
         head -c 40M /dev/zero >code/zeros; tar czf app/wide.tgz -C code .; cp -a code app/large
         truncate -s 1025M app/huge",
    );
    for (artifact, cause) in [
        ("up.tar", "leaves the artifact's folder"),
        ("cut.tgz", "cannot get the artifact"),
        ("link.tar", "may be outside the artifact"),
        ("linked", "Artifact=linked: the link \"etc\""),
        ("wide.tgz", "make room there"),
        ("large", "make room there"),
        ("huge", "exceeds the limit of 1 GiB"),
        ("a.tgz\nArtifact=up.tar", "a unit has one artifact"),
        ("absent", "build it first"),
        ("../code", "use a path within the directory"),
    ] {
        apply(artifact).failed().says(cause);
        assert_eq!(host.invocation_id("web.service"), run, "{artifact}");
    }
    assert_eq!((count(&host, "trees"), count(&host, "work")), (2, 0));
    apply("a.tgz").succeeded();
    host.run("fleetctl health");
    host.fails("cp app/web.service new.service; fleetctl start new.service")
        .says("shipped only by `fleetctl apply DIR`");
}
