# What the scripts need in order to call AWS and find disks. $instance and $role are given.
set -euo pipefail
log_in() {
    imds=http://169.254.169.254/latest
    token=$(curl -fsX PUT -H 'X-aws-ec2-metadata-token-ttl-seconds: 600' $imds/api/token)
    keys=$(curl -fs -H "X-aws-ec2-metadata-token: $token" "$imds/meta-data/iam/security-credentials/$role")
    for name in AccessKeyId SecretAccessKey Token; do
        [[ $keys =~ \"$name\"\ *:\ *\"([^\"]*)\" ]] && declare -g "$name=${BASH_REMATCH[1]}"
    done
}

aws() {
    curl -fs --aws-sigv4 "aws:amz:eu-west-1:$1" --user "$AccessKeyId:$SecretAccessKey" \
        -H "x-amz-security-token: $Token" -d "$2" "${@:3}" "$AWS_ENDPOINT_URL/"
}
ec2() { aws ec2 "Version=2016-11-15&$1"; }
signal() {
    aws cloudformation \
        "Version=2010-05-15&Action=SignalResource&StackName=wx&LogicalResourceId=Head&UniqueId=$instance&Status=SUCCESS"
}

# Prints a volume's device, or fails if it is not there yet. It starts no process.
device() {
    local file serial
    for file in /sys/block/nvme*/device/serial; do
        read -r serial <"$file" || continue
        [[ $serial == "${1/-/}" ]] && file=${file#/sys/block/} && [[ -b /dev/${file%%/*} ]] && echo "/dev/${file%%/*}" && return
    done
    return 1
}

letters=({f..z})
