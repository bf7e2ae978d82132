//! A directory's units are safe from commands that act for another.

use super::sleeper;
use fleet_lab::{Lab, scenarios};

scenarios![scale_and_prune_spare_another_directorys_units];

fn scale_and_prune_spare_another_directorys_units(lab: &Lab) {
    let a = lab.host("a");
    a.put("site/web@.service", sleeper("Instances=1"));
    a.put("other/web@2.service", sleeper("Failover=no"));
    let sidekick = sleeper("MachineOf=web@%i.service\nInstances=2");
    a.put("other/side@.service", sidekick);
    a.run("fleetctl apply site && fleetctl apply other");
    let theirs = || ["web@2", "side@2"].map(|it| a.invocation_id(&format!("{it}.service")));
    let before = theirs();

    for lower in ["scale web@ 1", "apply --prune site"] {
        a.run("fleetctl scale web@ 3");
        assert!(a.is_active("web@3.service") && a.is_active("side@3.service"));
        a.run(format!("fleetctl {lower}"))
            .says("web@2.service: it belongs to the directory \"other\"");
        assert_eq!(a.active_units("web@*"), ["web@1.service", "web@2.service"]);
        assert_eq!(theirs(), before);
    }
    a.put("site/web@.service", sleeper("Instances=2"));
    a.fails("fleetctl apply site")
        .says("belongs to the directory \"other\"");
    assert_eq!(theirs(), before);
}
