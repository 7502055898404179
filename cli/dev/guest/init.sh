#!/bin/busybox sh
# The whole userland of the small guest. It checks its data, says what it finds, and then runs the
# $workload of the kernel's command line until it is told to shut down. A write is on disk before it is announced.
/bin/busybox --install -s /bin
export PATH=/bin
mount -t devtmpfs dev /dev
mount -t proc proc /proc
mount -t sysfs sys /sys
exec >/dev/ttyS0 2>&1

# shellcheck disable=SC2154 # the kernel sets it
[ "$workload" = agent ] || echo online_movable >/sys/devices/system/memory/auto_online_blocks
for module in /modules/*; do
	case $module in
	*failover* | *_net*) [ "$workload" = network ] || grep -q '1af41000\|1af41041' /proc/bus/pci/devices || continue ;;
	*_mem*) grep -q 1af41058 /proc/bus/pci/devices || continue ;;
	*_console*) [ "$workload" = agent ] || continue ;;
	esac
	insmod "$module"
done
# The kernel boots on one processor, because QEMU's emulation of several can miss code that it patches meanwhile.
start_cpus() {
	for cpu in /sys/devices/system/cpu/cpu*/online; do [ ! -e "$cpu" ] || echo 1 >"$cpu"; done 2>/dev/null
}
start_cpus
mount -t ext4 /dev/vda2 /data
cd /data || exit

boot=$(($(cat boots 2>/dev/null || echo 0) + 1))
echo $boot >boots
if [ ! -f checksum ]; then
	head -c 1048576 /dev/urandom >random
	sha256sum random >checksum
	: >records
fi
sync

# Record n is the number n, padded to 4 KiB. A gap or a wrong one makes the data BAD.
writes=$(awk '$1 != NR { exit 1 } END { print NR }' records) && sha256sum -cs checksum && data=ok || data=BAD

cat >/etc/acpi/PWRF/00000080 <<'BUTTON'
#!/bin/sh
touch /stop
BUTTON
chmod +x /etc/acpi/PWRF/00000080
acpid -f -l /dev/null -p /acpid.pid &
until ls -l /proc/$!/fd | grep -q input/event; do usleep 20000; done

# The workload "network" echoes on ports 7 and 80, and has a shell on port 23. Only its first interface may give it
# a default route.
if [ "$workload" = network ]; then
	cat >/lease <<'LEASE'
#!/bin/sh
[ "$1" = bound ] || exit 0
ip link set "$interface" mtu "${mtu:-1500}"
ip address add "$ip/$mask" dev "$interface"
[ "$interface" != eth0 ] || [ -z "$router" ] || ip route add default via "$router"
echo "LEASE mac=$(cat /sys/class/net/"$interface"/address) address=$ip/$mask router=$router mtu=$mtu dns=$dns"
LEASE
	chmod +x /lease
	echo 0 | tee /proc/sys/net/ipv6/conf/*/accept_dad >/dev/null
	ip link set lo up
	for port in 7 80; do nc -ll -p $port -e cat & done
	nc -ll -p 23 -e sh &
fi

# Otherwise the address is 198.18 and then the last two bytes of the MAC address. Port 7 echoes. While a
# connection to port 9 is open, the guest rewrites 24 MiB of its memory as fast as it can.
if [ "$workload" != network ] && [ -e /sys/class/net/eth0 ]; then
	IFS=: read -r _ _ _ _ high low </sys/class/net/eth0/address
	ip address add "198.18.$((0x$high)).$((0x$low))/15" dev eth0
	ip link set eth0 up
	cat >/dirty <<'DIRTY'
#!/bin/sh
while :; do dd if=/dev/urandom of=/ballast bs=1M count=24 conv=notrunc 2>/dev/null; done &
cat >/dev/null
kill $!
DIRTY
	chmod +x /dirty
	nc -ll -p 7 -e cat &
	nc -ll -p 9 -e /dirty &
fi

[ "$workload" != agent ] || qemu-ga --retry-path --statedir / --pidfile /agent.pid --path /dev/vport*p1 &

# A TPM counts its resets in the state that it keeps. The bytes are the command ReadClock.
if [ -e /dev/tpm0 ]; then
	exec 3<>/dev/tpm0
	printf '\200\001\000\000\000\012\000\000\001\201' >&3
	echo "TPM resets=$(($(dd bs=64 count=1 <&3 2>/dev/null | od -An -tu1 -j29 -N1)))"
	exec 3>&-
fi
echo "DEVICES socket=$(cat /sys/devices/system/cpu/cpu0/topology/core_siblings_list)" \
	"rng=$(grep -c 1af41005 /proc/bus/pci/devices) watchdog=$(grep -c 808625ab /proc/bus/pci/devices)"

echo "READY boot=$boot cpus=$(nproc) memory_mib=$(awk '/MemTotal/ { print int($2 / 1024) }' /proc/meminfo)" \
	"disk_mib=$(($(cat /sys/block/vda/size) / 2048)) data=$data checksum=$(cut -c1-12 checksum) writes=$writes"

# now sets $now to the hundredths of a second since boot.
now() {
	read -r now _ </proc/uptime
	now=${now%.*}${now#*.}
}

# pause waits for some seconds without starting a process, which is slow under emulation.
mkfifo /silent
exec 4<>/silent
pause() { read -r -t "$1" _ <&4; }

announce() {
	writes=$((writes + 1))
	now
	echo "WROTE $writes $now"
}

idle() {
	[ -e /idle ] || { touch /idle && echo IDLE; }
	pause 0.2
}

# network starts a DHCP client on each interface that it has not seen, and announces each new set of them.
network() {
	macs=''
	for nic in /sys/class/net/eth*; do
		read -r index <"$nic/ifindex" && read -r mac <"$nic/address" || continue
		macs="$macs $mac"
		[ ! -e "/nic$index" ] || continue
		: >"/nic$index"
		ip link set "${nic##*/}" up
		udhcpc -fqn -t 120 -T 1 -O mtu -i "${nic##*/}" -s /lease >/dev/ttyS0 &
	done 2>/dev/null
	[ "$macs" = "${announced:-}" ] || echo "NICS$macs"
	announced=$macs
	idle
}

record() {
	# The limit keeps the file inside its partition.
	[ "$writes" -lt 20000 ] && printf '%-4095d\n' $((writes + 1)) >>records && sync -d records
}

# A volume has a copy of the random file and then its checksum, followed by records of 512 bytes. It is written
# through a node of its own, since dd would make a file of a name in /dev that has just gone.
open_volume() {
	IFS=: read -r major minor <"$disk/dev" && mknod "$node" b "$major" "$minor" || return
	[ -n "$(dd if="$node" skip=2048 count=1 2>/dev/null | tr -d '\0')" ] ||
		cat random checksum | dd of="$node" bs=64k conv=fsync 2>/dev/null
	sum=$(head -c 1048576 "$node" | sha256sum | cut -c1-12)
	[ "$sum" = "$(dd if="$node" skip=2048 count=1 2>/dev/null | head -c 12)" ] || sum=BAD
	count=$(dd if="$node" bs=64k skip=32 2>/dev/null | tr '\0' '\n' | awk '$1 != NR { exit } { n = NR } END { print n + 0 }')
	echo "VOLUME $serial device=${disk##*/} checksum=$sum found=$count"
}

# volumes appends a record to each disk that has a serial, and to its last sector too.
volumes() {
	for disk in /sys/block/vd[b-z]; do
		serial='' count=''
		# A disk with partitions is another guest's root disk, as in a rescue.
		[ ! -e "$disk" ] || [ -e "$disk/${disk##*/}1" ] || read -r serial <"$disk/serial"
		[ -n "$serial" ] && read -r attachment <"$disk/diskseq" && read -r sectors <"$disk/size" || continue
		node=/volume$attachment
		if [ -e "$node" ]; then read -r count <"$node.count"; else open_volume || continue; fi
		printf '%-511d\n' $((count + 1)) >/record
		dd if=/record of="$node" seek=$((sectors - 1)) oflag=direct 2>/dev/null &&
			dd if=/record of="$node" seek=$((4096 + count)) oflag=direct conv=fsync 2>/dev/null &&
			count=$((count + 1)) && echo "VOLUME $serial wrote=$count size_mib=$((sectors / 2048))"
		echo "$count" >"$node.count"
	done 2>/dev/null
}

records() {
	record && announce
	volumes
	pause 0.1
}

# stream writes 2 MiB a second, past the partitions. It catches up after a slow write. Its argument runs before
# each announcement.
stream() {
	dd if=random of=/dev/vda bs=256k count=1 skip=$((writes % 4)) seek=$((1024 + writes % 2048)) oflag=direct conv=fsync 2>/dev/null &&
		${1:-:} && announce
	early=$((began + (writes - found) * 25 / 2 - now))
	[ $early -le 0 ] || usleep $((early * 10000))
}

logged() { stream record; }

# flood rewrites the same 512 MiB as fast as it can, and announces each 16 MiB.
flood() {
	[ -e /noise ] || for _ in 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16; do cat random; done >/noise
	dd if=/noise of=/dev/vda bs=4M seek=$((64 + writes % 32 * 4)) oflag=direct conv=fsync 2>/dev/null && announce
}

# busy writes as fast as its disk acknowledges, and prints a dot for each write.
busy() {
	[ -e /busy ] || { touch /busy && mount -o remount,sync /data && echo BUSY; }
	for _ in 1 2 3 4 5 6 7 8; do echo 1<>busy && printf .; done
}

agent() {
	records
	filesystem=$(df -m /data | awk 'END { print $2 }')
}

# watch_size brings new processors online unless that is left to the agent, and announces each new size.
watch_size() {
	read -r present </sys/devices/system/cpu/present
	read -r online </sys/devices/system/cpu/online
	if [ "$workload" != agent ] && [ "$online" != "$present" ]; then
		start_cpus
		read -r online </sys/devices/system/cpu/online
	fi
	read -r _ memory _ </proc/meminfo
	read -r sectors </sys/block/vda/size
	[ "${size:-}" != "$online $memory $sectors ${filesystem:-0}" ] || return
	size="$online $memory $sectors ${filesystem:-0}"
	echo "SIZE cpus=$(grep -c ^processor /proc/cpuinfo) memory_mib=$((memory / 1024)) disk_mib=$((sectors / 2048))" \
		"filesystem_mib=${filesystem:-0}"
}

now
began=$now found=$writes
while [ ! -e /stop ]; do
	watch_size
	"$workload"
done
mount -o remount,ro /data
echo "DOWN"
poweroff -f
