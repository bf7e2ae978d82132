#!/bin/sh
# Runs the command of `fleetctl reboot --before`. Takes the folder that has it, and this unit's name.
mkdir "$1/begun" || exit
/bin/sh -c -- "$(cat "$1/command")"
status=$?
if [ "$status" != 0 ]; then
    journalctl --sync
    journalctl --quiet --all --output=cat --lines=20 "_SYSTEMD_UNIT=$2" | tail -c 4096 >"$1/output"
fi
echo "$status" >"$1/status"
exit "$status"
