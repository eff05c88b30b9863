#!/bin/bash
# Kills pcboot from outside. As /wrap/PROGRAM it stands before a real program; as /wrap/boot it runs pcboot.
# A point is an instant in a boot: before, during or after a command, or at a line of progress. One in $ONE_IN is
# chosen by $SEED, and each is used once, so that every run gets further than the last.
shopt -s extglob

chosen() {
    local point=$* hash=$SEED index code
    point=${point//[0-9a-f]/} # without the UUIDs and times that differ from run to run
    ((ONE_IN)) || return 1
    grep -qxF -- "$point" /wrap/seen && return 1
    echo "$point" >>/wrap/seen
    for ((index = 0; index < ${#point}; index += 3)); do
        printf -v code %d "'${point:index:1}"
        hash=$(((hash * 31 + code) % 1000003))
    done
    ((hash % ONE_IN == 0)) && echo "$*" >>/wrap/kills
}

name=${0##*/}
if [[ $name == boot ]]; then
    while :; do
        exec 3< <(PATH=/wrap:$PATH exec pcboot run 2>&1)
        pid=$!
        while read -ru 3 line; do
            echo "$line"
            [[ $line != @(waiting|Done)* ]] && chosen at "$line" && kill -9 $pid
        done >/wrap/output
        wait $pid
        status=$?
        ((status == 137)) || { cat /wrap/output >&2; exit $status; }
    done
fi

PATH=${PATH#/wrap:}
case "$name $*" in
'systemctl show'* | 'mdadm --examine'* | scontrol*@(show|ping)* | 'nft list'*) exec "$name" "$@" ;;
esac
chosen before "$name" "$@" && { kill -9 $PPID; exit 1; }
if chosen during "$name" "$@"; then
    timeout -s KILL "0.$((SEED % 3))5" "$name" "$@"
    kill -9 $PPID
else
    "$name" "$@"
fi
status=$?
# A user's file, written the moment that the volume is there.
path=${!#}
if [[ $name == mount && $path == /@(home|raid) && ! -e /wrap/wrote-${path#/} ]] && mountpoint -q "$path"; then
    echo precious >"$path/file" && sync "$path/file" "$path" && touch "/wrap/wrote-${path#/}" && sync /wrap
fi
[[ -e /proc/$PPID ]] && chosen after "$name" "$@" && kill -9 $PPID
exit $status
