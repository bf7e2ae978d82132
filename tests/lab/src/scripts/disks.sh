#!/bin/sh
# Copies a host's files to the disks of a virtual machine, in the current folder. With $1 = var,
# /var goes to the second disk, which is otherwise empty. Takes LOWER and DISK, as init.sh does.
set -eu
root=$DISK/root
mount -t overlay -o "lowerdir=$LOWER,upperdir=$DISK/upper,workdir=$DISK/work" overlay "$root"
cp "$root"/boot/vmlinuz-* kernel
cp "$root"/boot/initrd.img-* initrd
mkdir empty
if [ "$1" = var ]; then
    mke2fs -q -t ext4 -d "$root/var" second.img 1G
    mount --bind empty "$root/var"
else
    mke2fs -q -t ext4 second.img 1G
fi
mke2fs -q -t ext4 -d "$root" root.img 2G
