#!/bin/sh
# This runs in a guest. It grows the last partition of the first disk, and the filesystem on it.
set -eu
export PATH="${PATH:-}:/usr/sbin:/usr/bin:/sbin:/bin"
fail() {
	echo "$*" >&2
	exit 1
}

for disk in vda sda ''; do [ ! -e "/sys/block/$disk" ] || break; done
[ -n "$disk" ] || fail "it has neither vda nor sda"
[ ! -e "/sys/block/$disk/device/rescan" ] || echo 1 >"/sys/block/$disk/device/rescan"

last=$disk number='' highest=0
for partition in "/sys/block/$disk/$disk"*; do
	[ -e "$partition/start" ] || continue
	read -r start <"$partition/start"
	[ "$start" -gt "$highest" ] || continue
	last=${partition##*/} highest=$start
	read -r number <"$partition/partition"
done

# The kernel may call the device /dev/root, so it is found by its numbers. Btrfs has numbers of its own.
read -r numbers <"/sys/class/block/$last/dev"
mounted=$(awk -v numbers="$numbers" -v device="/dev/$last" '{
	for (i = 7; $i != "-"; i++) continue
	if ($3 == numbers || $(i + 2) == device) { print $(i + 1), $5; exit }
}' /proc/self/mountinfo)
kind=${mounted%% *} path=${mounted#* }
case $kind in
ext3 | ext4) set -- resize2fs "/dev/$last" ;;
xfs) set -- xfs_growfs "$path" ;;
btrfs) set -- btrfs filesystem resize max "$path" ;;
*) fail "/dev/$last, which ends the disk, is not a mounted ext4, XFS or Btrfs filesystem" ;;
esac
command -v "$1" >/dev/null || fail "it lacks $1"

if [ -n "$number" ]; then
	command -v sfdisk >/dev/null || fail "it lacks sfdisk"
	echo ', +' | sfdisk --quiet --no-reread --no-tell-kernel -N "$number" "/dev/$disk"
	partx --update --nr "$number" "/dev/$disk"
fi
"$@"
