#!/bin/bash
# Appends each change that one etcd member reports to LOG, as TIME REVISION PUT|DELETE KEY VALUE.
# usage: watch URL LOG
while :; do
    from=$(cut -d ' ' -f 2 "$2" | sort -n | tail -n 1)
    etcdctl --endpoints "$1" watch '' --prefix --rev "${from:-1}" -w fields | stdbuf -oL cut -c -3100 |
        while read -r field _ text; do
            case $field in
            '"Type"') type=$text ;;
            '"Key"') key=$text ;;
            '"ModRevision"') revision=$text ;;
            '"Value"')
                read -r now _ </proc/uptime
                echo "$now $revision $type $key ${text:0:3000}" >>"$2"
                ;;
            esac
        done
    sleep 1
done
