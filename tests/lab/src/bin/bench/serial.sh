# The cookbook's algorithm without Chef: one volume at a time, five seconds before each poll, and default mkfs.
index=0
attach() {
    ec2 "Action=DescribeVolumes&VolumeId.1=$1"
    ec2 "Action=AttachVolume&InstanceId=$instance&VolumeId=$1&Device=/dev/sd${letters[index++]}"
    until sleep 5 && [[ $(ec2 "Action=DescribeVolumes&VolumeId.1=$1") == *'<status>attached'* ]]; do :; done
    until device "$1"; do sleep 5; done
}
publish() {
    # The lab throttles a discard as if it were a write, which would take hours.
    mkfs.ext4 -qF -E nodiscard "$1"
    mkdir -p "$2"
    mount "$1" "$2"
    chmod 1777 "$2"
    echo "$1 $2 ext4 nofail 0 0" >>/etc/fstab
    echo "$2 10.0.0.0/16(rw,no_subtree_check)" >>/etc/exports
    exportfs -ar
}

log_in
systemctl enable --now nfs-server
attach "$1"
publish "$(device "$1")" /shared
shift
for volume; do attach "$volume"; done
# shellcheck disable=SC2046
mdadm --create /dev/md0 --run --level=0 --raid-devices=$# --metadata=1.2 $(for volume; do device "$volume"; done)
mdadm --detail --scan >>/etc/mdadm/mdadm.conf
publish /dev/md0 /raid
signal
