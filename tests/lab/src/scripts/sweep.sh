#!/bin/sh
# Waits for the end of its input, then kills all in the cgroup $1 and removes it and the folder $2.
# The input is a pipe from the runner, so this happens however the runner ends.
read -r _
tries=0
while [ -d "$1" ]; do
    echo 1 >"$1/cgroup.kill"
    find "$1" -depth -type d -exec rmdir {} + 2>/dev/null || sleep 0.02
    tries=$((tries + 1))
    [ "$tries" -lt 3000 ] || exit 1
done
rm -rf --one-file-system "$2"
