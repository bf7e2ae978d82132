#!/bin/sh
# Gives a tree a kernel, and an initrd with only the drivers that a virtual machine of the lab needs.
mkdir -p /etc/initramfs-tools/conf.d /usr/share/initramfs-tools/modules.d
printf 'MODULES=list\nRESUME=none\n' >/etc/initramfs-tools/conf.d/lab
printf '%s\n' ext4 virtio_pci virtio_blk virtio_console virtio_rng >/usr/share/initramfs-tools/modules.d/lab
apt-get update
apt-get install -y --no-install-recommends linux-image-cloud-amd64 initramfs-tools udev e2fsprogs
apt-get clean
rm -rf /var/lib/apt/lists/*

cd /etc/systemd/system || exit
rm -f ./*.wants/*.timer ./*.wants/e2scrub*
ln -sf /dev/null getty.target
echo '/dev/vda / ext4 defaults' >/etc/fstab
# Emulation on a busy machine can outlast any of the usual limits.
mkdir -p ../system.conf.d
printf '[Manager]\nDefaultTimeoutStartSec=15min\nDefaultDeviceTimeoutSec=15min\n' >../system.conf.d/lab.conf

# It depends on nothing, so that it answers in a broken boot too.
cat >lab-shell.service <<'END'
[Unit]
DefaultDependencies=no
IgnoreOnIsolate=yes

[Service]
ExecStart=/bin/sh -c 'exec sh <>"$$(echo /dev/vport*)" >&0 2>&0'
Restart=always
END
mkdir -p sysinit.target.wants
ln -s ../lab-shell.service sysinit.target.wants/
