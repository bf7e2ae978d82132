//! A machine's copies of `File=`.

use super::{SLEEPER, awake_host};
use fleet_lab::{Lab, scenarios};

scenarios![a_damaged_file_is_written_again];

const COPY: &str = "/var/lib/fleet/credentials/*/key";

fn a_damaged_file_is_written_again(lab: &Lab) {
    let host = awake_host(lab);
    let reads_key =
        "ExecStartPre=/bin/sh -c 'cat %d/key >/root/seen'\n[X-Fleet]\nFile=key\nReadySec=0\n";
    host.put("site/app.service", format!("{SLEEPER}{reads_key}"))
        .put("site/key", "secret")
        .run("fleetctl apply site");

    for damage in [
        format!("truncate -s 2 {COPY}"),
        format!("echo -n terces | tee {COPY}"),
        "rm -r /var/lib/fleet/credentials".into(),
    ] {
        // systemd starts it here, so the agent's own start must have mended the file.
        host.run(format!("{damage}; systemctl restart fleet"));
        host.run("rm seen; systemctl restart app");
        assert_eq!(host.read("seen"), "secret", "after {damage}");
    }
    let warnings = host.journal("fleet.service");
    assert_eq!(warnings.matches("is written again").count(), 3);
}
