# The floor: it knows every answer, checks nothing, and does at once all that can be done at once.
exec {never}<> <(:)
arrival() { until device "$1"; do read -rt 0.05 -u $never || :; done; }
publish() {
    mkfs.ext4 -qF -E nodiscard,lazy_journal_init=1 "$1"
    mount "$1" "$2"
    chmod 1777 "$2"
    echo "$1 $2 ext4 nofail 0 0" >>/etc/fstab
}

log_in
index=0
for volume; do
    point=/dev/sd${letters[index++]}
    ec2 "Action=AttachVolume&InstanceId=$instance&VolumeId=$volume&Device=$point" &
done
systemctl enable --now nfs-server &
modprobe raid0 &
mkdir -p /shared /raid /etc/exports.d
publish "$(arrival "$1")" /shared &
shift
members=$(for volume; do arrival "$volume"; done)
# shellcheck disable=SC2086
mdadm --create /dev/md/raid --run --level=0 --raid-devices=$# --metadata=1.2 $members
echo 'ARRAY /dev/md/raid name=raid' >>/etc/mdadm/mdadm.conf
publish /dev/md/raid /raid
wait
printf '%s 10.0.0.0/16(rw,no_subtree_check)\n' /shared /raid >/etc/exports.d/head.exports
exportfs -r
sync /etc/fstab /etc/exports.d/head.exports /etc/mdadm/mdadm.conf
signal
