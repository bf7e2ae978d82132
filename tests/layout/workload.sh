#!/bin/bash
# On a lab host: has the agents start units and rest. Prints `SETUP ADDRESS` for each instruction of
# their program that ran. A single host traces `embedded`. The first of three traces `etcd`, and then
# `tls`, while they make a cluster of their own and see that it is well.
set -euo pipefail

hosts=(a b c)
grep -q '^etcd_servers' /etc/fleet/fleet.conf || hosts=(here)

on_all() {
    for host in "${hosts[@]}"; do
        if [[ $host == here ]]; then bash -ec "$1" </dev/null; else ssh -n "$host" "set -e; $1"; fi
    done
}

begin_trace() {
    on_all "cat >/etc/systemd/system/fleet.service.d/trace.conf <<END
[Service]
ExecStart=
ExecStart=valgrind -q --tool=callgrind --vgdb=no --dump-instr=yes --dump-line=no --compress-pos=no \
    --compress-strings=no --callgrind-out-file=/run/fleet/traces/$1.%%p /usr/bin/fleetd
Environment=TMPDIR=/run/fleet/traces
MemoryDenyWriteExecute=no
SystemCallFilter=
END
        systemctl daemon-reload; systemctl stop fleet"
}

# Each has a store of its own to bring along.
set_apart() {
    on_all "systemctl stop fleet; sed -i '/^etcd_servers/d' /etc/fleet/fleet.conf; rm -rf /var/lib/fleet/*
        fleetctl list-machines"
}

found_cluster() {
    fleetd init
    for host in "${hosts[@]:1}"; do ssh -n "$host" "$(fleetctl --request-timeout 60 token)"; done
    # While a cluster forms, an agent may find no member. Under valgrind it is too slow for that.
    on_all 'systemctl stop fleet-etcd'
    sleep 10
    on_all 'systemctl start --no-block fleet-etcd'
    sleep 15
    on_all 'fleetctl --request-timeout 60 health'
}

trace() {
    [[ $1 != tls ]] || set_apart
    begin_trace "$1"
    [[ $1 != tls ]] || found_cluster
    on_all 'systemctl start fleet'
    fleetctl --request-timeout 60 list-machines
    fleetctl --request-timeout 60 start many-{1..300}.service 2>&1
    sleep 20
    on_all 'rm /etc/systemd/system/fleet.service.d/trace.conf; systemctl daemon-reload; systemctl restart fleet'
    fleetctl destroy many-*.service
} >/dev/null

show() {
    on_all "cat /run/fleet/traces/$1.*" |
        awk -v setup="$1" '/^ob=/ { ours = /fleetd/ } ours && /^0x/ && !seen[$1]++ { print setup, $1 }'
}

on_all 'mkdir -p /etc/systemd/system/fleet.service.d /run/fleet/traces
    printf "\nidle_timeout=0s\nagent_ttl=30s\netcd_request_timeout=10\n" >>/etc/fleet/fleet.conf'
for number in {1..300}; do
    printf '[Service]\nExecStart=/bin/sleep infinity\n' >"many-$number.service"
done

setups=(etcd tls)
[[ ${hosts[0]} != here ]] || setups=(embedded)
for setup in "${setups[@]}"; do
    trace "$setup"
    show "$setup"
done
