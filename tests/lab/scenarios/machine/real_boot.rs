//! A real kernel, and power cuts that lose what was not synced. `tests/run` installs qemu for
//! scenarios with `real_boot` in their names.

use super::SLEEPER;
use fleet_lab::{Host, Lab, SecondDisk, Vm, scenarios};

scenarios![
    #[long]
    one_disk,
    #[long]
    a_late_var_in_fstab,
    #[long]
    a_late_var_that_fstab_lacks,
    #[long]
    a_var_that_moves_after_the_install,
    #[long]
    an_automount_serves_through_updates_and_a_move,
];

const FSTAB_LINE: &str = "echo '/dev/vdb /var ext4 defaults' >>/etc/fstab";
const NO_AGENT: &str = "/etc/systemd/system/fleet.service.d/no-agent.conf";
const FLEETCTL: &str = "fleetctl --request-timeout=300";
/// Waits until no unit is starting, which emulation can make longer than `health` itself waits.
const HEALTHY: &str = "timeout 300 sh -c 'until fleetctl health; do sleep 1; done'";

/// An image into which the package is installed after `prepare`, as an image builder would.
fn image(lab: &Lab, prepare: &str) -> Host {
    let host = lab.add_host("a", &lab.image().with_kernel());
    let side = "[Unit]\nBindsTo=web.service\nAfter=web.service\n[X-Fleet]\nMachineOf=web.service\n";
    let with_file = "ExecStartPre=/bin/grep -x secret %d/key\n[X-Fleet]\nFile=key\nReadySec=0\n";
    host.put("web.service", SLEEPER)
        .put("side.service", format!("{side}{SLEEPER}"))
        .put("site/last.service", format!("{SLEEPER}{with_file}"))
        .put("site/key", "secret\n")
        .put("gone.service", SLEEPER)
        .put(NO_AGENT, "[Unit]\nConditionKernelCommandLine=!no-agent\n")
        .upload(fleet_lab::package(), "package.deb")
        .on_disk(format!("{prepare}\ndpkg -i package.deb; rm package.deb"));
    host
}

/// Cuts the power as soon as `command` has succeeded.
#[track_caller]
fn cut_after(vm: &mut Vm, command: &str) {
    vm.run(format!("{command}; echo unsynced >canary"));
    vm.power_cut();
}

/// The generator alone starts the units, and the agent then finds nothing to put right.
#[track_caller]
fn boots_with_all_units(vm: &mut Vm) {
    vm.boot("no-agent");
    let canary = vm.try_run("cat canary").text();
    assert_ne!(canary, "unsynced", "the power cut lost nothing");
    vm.run("while systemctl list-jobs --no-legend | grep -q .; do sleep 1; done");
    let states = vm.try_run("systemctl is-active web side last").text();
    assert_eq!(states, "active\nactive\nactive");
    vm.run("systemctl show -P LoadState gone").says("not-found");
    vm.run("test ! -e /run/fleet/ledger");
    vm.try_run("(dmesg; journalctl -b) | grep -i 'ordering cycle'")
        .failed();

    let runs = "systemctl show -P InvocationID web side last";
    let before = vm.run(runs).text();
    vm.run(format!("rm {NO_AGENT}; systemctl daemon-reload; {HEALTHY}"));
    assert_eq!(vm.run(runs).text(), before);
}

#[track_caller]
fn keeps_what_it_acknowledged(mut vm: Vm, var_is_late: bool) {
    vm.boot("");
    assert_eq!(vm.try_run("mountpoint /var").ok(), var_is_late);
    vm.run(format!("{FLEETCTL} start web side gone"));

    let last = format!("{FLEETCTL} destroy gone; {FLEETCTL} apply site");
    cut_after(&mut vm, &last);

    boots_with_all_units(&mut vm);
    assert_eq!(vm.try_run("test -d /etc/fleet/snapshot").ok(), var_is_late);
}

fn one_disk(lab: &Lab) {
    keeps_what_it_acknowledged(lab.vm(&image(lab, ""), SecondDisk::Empty), false);
}

fn a_late_var_in_fstab(lab: &Lab) {
    keeps_what_it_acknowledged(lab.vm(&image(lab, FSTAB_LINE), SecondDisk::Var), true);
}

/// As on an ostree system, where nothing tells the package's install how the machine will boot.
fn a_late_var_that_fstab_lacks(lab: &Lab) {
    let host = image(lab, "");
    let mount = "[Mount]\nWhat=/dev/vdb\nWhere=/var\nType=ext4\n";
    host.put("/etc/systemd/system/var.mount", mount)
        .on_disk("systemctl add-requires local-fs.target var.mount");
    keeps_what_it_acknowledged(lab.vm(&host, SecondDisk::Var), true);
}

fn a_var_that_moves_after_the_install(lab: &Lab) {
    let mut vm = lab.vm(&image(lab, ""), SecondDisk::Empty);
    vm.boot("").run(format!(
        "{FLEETCTL} start web side; {FLEETCTL} apply site
         systemctl stop fleet.socket fleet.service
         journalctl --relinquish-var
         mount /dev/vdb /mnt; cp -a /var/. /mnt; umount /mnt
         find /var -mindepth 1 -delete; {FSTAB_LINE}; sync"
    ));

    // No command changes anything, so only the agent's own notice can move the snapshot.
    vm.power_cut().boot("").run("mountpoint /var");
    cut_after(&mut vm, HEALTHY);

    boots_with_all_units(&mut vm);
}

/// A host of the lab has no autofs.
fn an_automount_serves_through_updates_and_a_move(lab: &Lab) {
    let host = image(lab, "");
    let automount = "[Unit]\nDescription=one\n[Automount]\nWhere=/srv/share\n";
    let mount = "[Mount]\nWhat=/dev/vdb\nWhere=/srv/share\nOptions=nosuid\n\
                 [X-Fleet]\nReadySec=0\nMachineMetadata=disk=yes\n";
    // systemd itself fails an access that comes while the mount is `deactivating`.
    let reader = "until systemctl is-active srv-share.mount | grep -x inactive; do sleep 0.1; done
        cat /srv/share/file";
    host.put("d/srv-share.automount", automount)
        .put("d/srv-share.mount", mount)
        .put("reader", reader)
        .put("/etc/fleet/fleet.conf", "metadata=disk=yes\n");
    let mut vm = lab.vm(&host, SecondDisk::Empty);
    let mounts = |vm: &mut Vm| {
        let types = "awk '$2 == \"/srv/share\" { print $3 }' /proc/mounts";
        vm.run(types).text().replace('\n', " ")
    };
    let apply = |vm: &mut Vm, edit: &str| {
        vm.run(format!(
            "sed -i '{edit}' d/*; {FLEETCTL} apply d; {HEALTHY}"
        ));
    };
    apply(vm.boot(""), "");
    assert_eq!(mounts(&mut vm), "autofs");
    vm.run("echo kept >/srv/share/file");
    assert_eq!(mounts(&mut vm), "autofs ext4");

    // An access between two versions of the mount waits for the new one.
    let run = "systemctl show -P InvocationID srv-share.automount";
    let first = vm.run(run).text();
    vm.run("(sh reader >reads 2>&1; touch over) >/dev/null 2>&1 &");
    apply(&mut vm, "s/nosuid/nodev/");
    let read = vm.run("until test -e over; do sleep 0.1; done; cat reads");
    assert_eq!(read.text(), "inactive\nkept");
    apply(&mut vm, "s/=one/=two/");
    assert_eq!(vm.run(run).text(), first);
    vm.run("grep ^/dev/vdb /proc/mounts").says("nodev");

    apply(&mut vm, "/^.Automount/a TimeoutIdleSec=1h");
    vm.run("cat /srv/share/file").says("kept");
    vm.run("grep ' /srv/share autofs' /proc/mounts")
        .says("timeout=3600");

    // With one machine, a move is a departure and then an arrival.
    let is_loaded = "systemctl cat srv-share.automount || systemctl cat srv-share.mount";
    let set_disk =
        |it| format!("echo metadata=disk={it} >/etc/fleet/fleet.conf; systemctl reload fleet");
    vm.run(format!(
        "{}; while ({is_loaded}) >/dev/null; do sleep 1; done",
        set_disk("no")
    ));
    assert_eq!(mounts(&mut vm), "");
    vm.run(format!("{}; {HEALTHY}", set_disk("yes")));
    assert_eq!(mounts(&mut vm), "autofs");

    vm.run("cat /srv/share/file; sync").says("kept");
    vm.power_cut().boot("no-agent");
    vm.run("while systemctl list-jobs --no-legend | grep -q .; do sleep 1; done");
    assert_eq!(mounts(&mut vm), "autofs");
    vm.run("cat /srv/share/file").says("kept");
}
