#!/bin/bash
# On a lab host: has the agent start units and rest, first alone and then in a cluster of its own.
# Prints `STORE ADDRESS` for each instruction of its program that ran.
set -euo pipefail

mkdir -p /etc/systemd/system/fleet.service.d /run/fleet/traces
printf 'idle_timeout=0s\netcd_request_timeout=20\n' >/etc/fleet/fleet.conf
for number in $(seq 150); do
    printf '[Service]\nExecStart=/bin/sleep infinity\n' >"many-$number.service"
done

trace() {
    cat >/etc/systemd/system/fleet.service.d/trace.conf <<END
[Service]
ExecStart=
ExecStart=valgrind -q --tool=callgrind --vgdb=no --dump-instr=yes --dump-line=no --compress-pos=no \\
    --compress-strings=no --callgrind-out-file=/run/fleet/traces/$1 /usr/bin/fleetd
Environment=TMPDIR=/run/fleet/traces
MemoryDenyWriteExecute=no
SystemCallFilter=
END
    systemctl daemon-reload
    systemctl restart fleet
    fleetctl --request-timeout 60 list-machines
    fleetctl --request-timeout 60 start many-*.service
    sleep 20
    rm /etc/systemd/system/fleet.service.d/trace.conf
    systemctl daemon-reload
    systemctl restart fleet
    fleetctl destroy many-*.service
} &>/dev/null

trace embedded
fleetd init >/dev/null
trace etcd
for store in embedded etcd; do
    awk -v store=$store '/^ob=/ { ours = /fleetd/ } ours && /^0x/ && !seen[$1]++ { print store, $1 }' \
        "/run/fleet/traces/$store"
done
