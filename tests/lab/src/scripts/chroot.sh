#!/bin/sh
# Runs the command $1 on a disk that is not booted, in private mount and PID namespaces.
# Takes LOWER and DISK from the environment, as init.sh does. INPUT, if set, appears as /run/input.
set -eu
root=$DISK/root
mount -t overlay -o "lowerdir=$LOWER,upperdir=$DISK/upper,workdir=$DISK/work" overlay "$root"
mount -t proc -o ro proc "$root/proc"
mount -t tmpfs -o mode=755 tmpfs "$root/run"
if [ -n "${INPUT-}" ]; then
    cp "$INPUT" "$root/run/input"
fi
if [ -n "${ONLINE-}" ]; then
    for file in /etc/resolv.conf /etc/hosts; do
        [ -e "$root$file" ] || : >"$root$file"
        mount -o bind,ro "$file" "$root$file"
    done
    # apt reaches the mirror in the way that this machine's apt does.
    apt-config dump Acquire::http >"$root/run/apt.conf"
    export APT_CONFIG=/run/apt.conf
fi
exec chroot "$root" sh -ec "$1"
