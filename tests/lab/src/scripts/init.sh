#!/bin/sh
# Runs as PID 1 of a host's fresh namespaces, assembles its root and becomes systemd.
# /proc/sys and /sys are read-only and /dev is private, so the host cannot retune this machine.
# Takes LOWER (the image's layers), DISK (the host's folder) and NAME from the environment.
set -eu
mount -t overlay -o "lowerdir=$LOWER,upperdir=$DISK/upper,workdir=$DISK/work" overlay "$DISK/root"
cd "$DISK/root"

mount -t tmpfs -o mode=755 tmpfs run
mount -t tmpfs -o mode=755 tmpfs dev
for node in null zero full random urandom tty; do
    : >"dev/$node"
    mount --bind "/dev/$node" "dev/$node"
done
: >dev/kmsg
mount --bind "$DISK/kmsg" dev/kmsg
mkdir dev/pts dev/shm
mount -t devpts -o newinstance,ptmxmode=666,gid=5,mode=620 devpts dev/pts
ln -s pts/ptmx dev/ptmx

mount -t proc proc proc
echo "$NAME" >proc/sys/kernel/hostname
mount -o bind,ro proc/sys proc/sys
cat proc/sys/kernel/random/uuid >dev/.boot_id
mount --bind dev/.boot_id proc/sys/kernel/random/boot_id
mount -t sysfs -o ro sysfs sys
mount -t cgroup2 cgroup2 sys/fs/cgroup

pivot_root . mnt
umount -l mnt
mount --make-rshared / # sandboxed services and credentials need it
exec env -i container=lab /lib/systemd/systemd
