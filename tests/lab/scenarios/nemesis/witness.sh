#!/bin/bash
# Notes what a run of a unit does, and with which text. All hosts of a lab share one uptime.
# A version from 100000 on fails just after it starts.
# usage: witness start|stop|end UNIT VERSION [PARTNER]
exec 3<> <(:) # Never readable, so that `read` can pause without a new process.
step=$1 unit=$2 version=$3 partner=${4-}

note() {
    read -r now _ </proc/uptime
    echo "$1 $unit $INVOCATION_ID $version $now" >>/var/log/witness
}

note "$step"
case $step in
start)
    if [[ $partner && $(systemctl show --value -p LoadState "$partner") == not-found ]]; then
        note alone
    fi
    if ((${version#version-} >= 100000)); then
        read -r -t 0.3 -u 3
        exit 1
    fi
    while :; do
        read -r -t 0.5 -u 3
        note beat
    done
    ;;
# A slow stop gives reloads and second copies a chance to meet it.
stop) read -r -t 1 -u 3 ;;
esac
exit 0
