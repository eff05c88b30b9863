# The floor for instance store. It too must come back at the next boot.
printf '[Service]\nExecStart=/root/script\n[Install]\nWantedBy=multi-user.target\n' >/etc/systemd/system/scratch.service
systemctl --root=/ enable scratch &
disks=(/dev/nvme[1-9]n1)
device=${disks[0]}
if ((${#disks[@]} > 1)); then
    device=/dev/md/scratch
    mdadm --create $device --run --level=0 --raid-devices=${#disks[@]} --metadata=1.2 "${disks[@]}"
fi
mkfs.ext4 -qF -E nodiscard,lazy_journal_init=1 "$device"
mkdir /scratch
mount "$device" /scratch
chmod 1777 /scratch
sync /etc/systemd/system/scratch.service
wait
