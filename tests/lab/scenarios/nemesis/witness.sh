#!/bin/bash
# Notes what a run of a unit does, and with which text. All hosts of a lab share one uptime.
# A version from 100000 on fails just after it starts. A unit with a $PORT listens on it.
# usage: witness job|start|stop|end UNIT VERSION [PARTNER]
exec 3<> <(:) # Never readable, so that `read` can pause without a new process.
step=$1 unit=$2 version=$3 partner=${4-}

note() {
    read -r now _ </proc/uptime
    echo "$1 $unit $INVOCATION_ID $version $now" >>/var/log/witness
}

is_doomed() {
    ((${version#version-} >= 100000))
}

# Asks etcd itself. No answer counts as no.
is_listed() {
    key=/_coreos.com/fleet/endpoints/$unit/$(</etc/machine-id)
    if [[ -e /etc/witness-etcdctl ]]; then
        # The etcd of `fleetd init` speaks only gRPC.
        read -r -a etcdctl </etc/witness-etcdctl
        "${etcdctl[@]}" --command-timeout=1s get --keys-only "$key" | grep -q .
    else
        key=$(printf %s "$key" | base64 -w 0)
        curl -s -m 1 -d "{\"key\":\"$key\"}" "$(</etc/witness-etcd)/v3/kv/range" | grep -q '"kvs"'
    fi
}

note "$step"
case $step in
job)
    # Long enough for a fault to meet it now and then.
    read -r -t 1.5 -u 3
    is_doomed && exit 1
    note succeeded
    ;;
start)
    if [[ ${PORT-} ]]; then
        note "port=$PORT"
        perl -MIO::Socket::INET -e '$s = IO::Socket::INET->new(
            LocalPort => $ENV{PORT}, Listen => 8, ReuseAddr => 1) or die; 1 while $s->accept' &
    fi
    if [[ $partner && $(systemctl show --value -p LoadState "$partner") == not-found ]]; then
        note alone
    fi
    if is_doomed; then
        read -r -t 0.3 -u 3
        exit 1
    fi
    while :; do
        read -r -t 0.5 -u 3
        note beat
    done
    ;;
# A slow stop gives reloads and second copies a chance to meet it.
stop)
    if [[ ${PORT-} ]] && is_listed; then
        note listed
    fi
    read -r -t 1 -u 3
    ;;
esac
exit 0
