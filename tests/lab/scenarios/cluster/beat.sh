#!/bin/bash
# Notes ten times a second that this run of a unit is alive. All hosts of a lab share one uptime.
# usage: beat UNIT [BEATS]
exec 3<> <(:) # Never readable, so that `read` can pause without a new process.
for ((left = ${2:--1}; left != 0; left--)); do
    read -r now _ </proc/uptime
    echo "$1 $INVOCATION_ID $now" >>/var/log/beats
    read -r -t 0.1 -u 3
done
exit 0
