# The floor for a compute node. The arguments are the head's address, and this node's name and address.
cluster=/var/lib/pcboot/cluster
share() {
    mkdir -p "$2"
    mount -t nfs -o vers=4.1 "$1:$2" "$2"
    echo "$1:$2 $2 nfs nofail 0 0" >>/etc/fstab
}

for path in /a /b /c; do share "$1" $path & done
SYSTEMCTL_SKIP_SYSV=1 systemctl enable slurmd &
share "$1" $cluster &
log_in
wait $!
hostname "$2"
ln -s $cluster/slurm/{slurm,cgroup,gres}.conf /etc/slurm/
mkdir -p /var/spool/slurmd
slurmd -C >"$cluster/memory/$2" &
reply=$(aws kms "{\"CiphertextBlob\":\"$(base64 -w0 $cluster/munge.enc)\",\"EncryptionContext\":{\"pcboot:cluster\":\"wx\"}}" \
    -H 'x-amz-target: TrentService.Decrypt' -H 'content-type: application/x-amz-json-1.1')
[[ $reply =~ \"Plaintext\":\"([^\"]*) ]]
base64 -d <<<"${BASH_REMATCH[1]}" >/etc/munge/munge.key
systemctl restart munge
wait
sync /etc/fstab /etc/munge/munge.key
scontrol update "NodeName=$2" "NodeAddr=$3" State=UNDRAIN
systemctl start slurmd
until [[ $(sinfo -h -n "$2" -o %T) == idle ]]; do :; done
