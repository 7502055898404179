// Package guest builds the small Linux guest that the demo and the tests boot, and reads what it
// prints. It needs neither root nor mounts: the parts are unpacked from Debian's packages. Not for
// import by other programs.
package guest

import (
	"context"
	"crypto/sha256"
	_ "embed" // the guest's init script
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"

	"github.com/gofrs/flock"

	"github.com/ferry/ferry/internal/process"
)

//go:embed init.sh
var initScript []byte

// The options on the second line spare the kernel work at boot that is slow under emulation.
const bootConfig = "DEFAULT guest\nLABEL guest\nLINUX vmlinuz\nINITRD initrd\nAPPEND console=ttyS0 quiet maxcpus=1 " +
	"no_timer_check cryptomgr.notests mitigations=off nokaslr noreplace-smp edd=off workload="

// The disk has a FAT partition to boot from and an ext4 partition for data. Sizes are in sectors.
const (
	sector      = 512
	bootStart   = 2048
	bootSectors = 65536
	dataStart   = bootStart + bootSectors
	dataSectors = 262144
)

// Workload is what the guest does once it has booted.
type Workload string

// The workloads.
const (
	// Records appends a numbered record of 4 KiB ten times a second, and checks them all at the next boot.
	Records Workload = "records"
	// Stream writes random data in sequence at 2 MiB a second, in pieces of StreamPiece bytes.
	Stream Workload = "stream"
	// Logged is Stream with a record for each piece, so that the next boot counts the pieces.
	Logged Workload = "logged"
	// Flood rewrites 512 MiB as fast as it can, and announces each 16 MiB.
	Flood Workload = "flood"
	Idle  Workload = "idle"
	// Busy writes without a break, and prints a dot for each write that is on disk.
	Busy Workload = "busy"
	// Agent is Records with QEMU's guest agent, to which it leaves new processors and memory.
	Agent Workload = "agent"
	// Network is Idle with DHCP and SLAAC on every interface, hot-plugged ones too, and a shell on ShellPort.
	Network Workload = "network"

	StreamPiece = 256 << 10
)

// The guest's services.
const (
	EchoPort = 7
	// DirtyPort keeps the guest rewriting its memory for as long as a connection is open.
	DirtyPort = 9
)

// Address is the address that the guest gives its first interface, unless its workload is Network. It does not read
// its config drive.
func Address(mac net.HardwareAddr) netip.Addr {
	return netip.AddrFrom4([4]byte{198, 18, mac[4], mac[5]})
}

// Image returns the path of the guest's qcow2 image, and builds it first if the user's cache lacks it.
func Image(ctx context.Context, workload Workload, progress io.Writer) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	cache = filepath.Join(cache, "ferry")
	if err := os.MkdirAll(cache, 0o755); err != nil {
		return "", err
	}
	lock := flock.New(filepath.Join(cache, "lock"))
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer func() { _ = lock.Close() }()

	inputsHash := sha256.Sum256(fmt.Append(nil, initScript, firstSector, bootConfig, modules, dataSectors))
	image := filepath.Join(cache, fmt.Sprintf("%s-%x.qcow2", workload, inputsHash[:6]))
	if _, err := os.Stat(image); err == nil {
		return image, nil
	}
	_, _ = fmt.Fprintln(progress, "Building a small Linux guest from Debian's packages (once; a 30 MB download).")
	work, err := os.MkdirTemp(cache, "build-")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(work) }()
	b := &builder{ctx: ctx, dir: work, workload: workload}
	for _, step := range []func() error{b.unpackPackages, b.makeInitrd, b.makeDisk} {
		if err := step(); err != nil {
			return "", fmt.Errorf("build the guest: %w", err)
		}
	}
	return image, os.Rename(b.path("guest.qcow2"), image)
}

// builder works in a scratch directory, in which the packages are unpacked under "root".
type builder struct {
	ctx      context.Context
	dir      string
	workload Workload
}

func (b *builder) path(parts ...string) string { return filepath.Join(b.dir, filepath.Join(parts...)) }

// run runs a program in the scratch directory. It prefers an unpacked program to an installed one.
func (b *builder) run(name string, args ...string) (string, error) {
	unpacked := b.path("root/usr/bin")
	program, err := exec.LookPath(filepath.Join(unpacked, name))
	if err != nil {
		program, err = process.Find(name)
		if err != nil {
			return "", err
		}
	}
	cmd := exec.CommandContext(b.ctx, program, args...)
	cmd.Dir = b.dir
	cmd.Env = append(os.Environ(), "PATH="+unpacked+":"+os.Getenv("PATH"), "MTOOLS_SKIP_CHECK=1", "LC_ALL=C")
	return process.Output(cmd)
}

func (b *builder) makeDisk() error {
	kernel, err := b.find("vmlinuz-*")
	if err != nil {
		return err
	}
	err = errors.Join(b.writePartitionTable(), os.Rename(kernel, b.path("vmlinuz")),
		os.WriteFile(b.path("syslinux.cfg"), []byte(bootConfig+b.workload+"\n"), 0o600))
	if err != nil {
		return err
	}
	bootOffset := strconv.Itoa(bootStart * sector)
	for _, command := range [][]string{
		{
			"mformat", "-i", "disk.raw@@" + bootOffset, "-T", strconv.Itoa(bootSectors),
			"-c", "8", "-h", "64", "-s", "32", "-H", strconv.Itoa(bootStart), "::",
		},
		{"mcopy", "-i", "disk.raw@@" + bootOffset, "vmlinuz", "initrd", "syslinux.cfg", "::"},
		{"syslinux", "--offset", bootOffset, "--install", "disk.raw"},
		{
			"mke2fs", "-qF", "-t", "ext4", "-b", "4096", "-E",
			fmt.Sprintf("offset=%d,nodiscard,lazy_itable_init=0", dataStart*sector), "disk.raw",
			fmt.Sprint(dataSectors/2, "k"),
		},
		{"qemu-img", "convert", "-f", "raw", "-O", "qcow2", "disk.raw", "guest.qcow2"},
	} {
		if _, err := b.run(command[0], command[1:]...); err != nil {
			return err
		}
	}
	return nil
}

// writePartitionTable starts the raw disk with firstSector and then syslinux's boot code, each with the same DOS
// partition table.
func (b *builder) writePartitionTable() error {
	code, err := os.ReadFile(b.path("root/usr/lib/syslinux/mbr/mbr.bin"))
	if err != nil {
		return err
	}
	type partition struct {
		Flags          byte
		_              [3]byte
		Type           byte
		_              [3]byte
		Start, Sectors uint32
	}
	const active, fat16, linux = 0x80, 0x06, 0x83
	record := struct {
		Code       [446]byte
		Partitions [4]partition
		Signature  uint16
	}{Signature: 0xAA55, Partitions: [4]partition{
		{Flags: active, Type: fat16, Start: bootStart, Sectors: bootSectors},
		{Type: linux, Start: dataStart, Sectors: dataSectors},
	}}
	first, second := record, record
	copy(first.Code[:], firstSector)
	copy(second.Code[:], code)
	encoded, firstErr := binary.Append(nil, binary.LittleEndian, first)
	encoded, err = binary.Append(encoded, binary.LittleEndian, second)
	return errors.Join(firstErr, err, os.WriteFile(b.path("disk.raw"), encoded, 0o600),
		os.Truncate(b.path("disk.raw"), (dataStart+dataSectors)*sector))
}
