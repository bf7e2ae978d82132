#!/bin/sh
# Turns a fresh Debian tree into one that boots quickly and does nothing unasked.
cd /etc/systemd/system || exit
rm -f ./*.wants/ssh* ./*.wants/*.timer ./*.wants/getty@* ./*.wants/e2scrub* ./*.wants/*pstore*
for unit in console-getty.service getty-static.service systemd-tmpfiles-clean.timer \
    systemd-random-seed.service systemd-binfmt.service proc-sys-fs-binfmt_misc.automount \
    systemd-modules-load.service modprobe@.service systemd-update-utmp.service \
    systemd-update-utmp-runlevel.service ldconfig.service systemd-journal-catalog-update.service \
    dev-hugepages.mount sys-kernel-config.mount sys-kernel-debug.mount sys-kernel-tracing.mount \
    sys-fs-fuse-connections.mount tmp.mount; do
    ln -sf /dev/null "$unit"
done
mkdir -p /etc/systemd/journald.conf.d
printf '[Journal]\nReadKMsg=no\nAudit=\nRateLimitBurst=0\n' >/etc/systemd/journald.conf.d/lab.conf
rm -f /var/lib/dbus/machine-id
echo force-unsafe-io >/etc/dpkg/dpkg.cfg.d/lab
