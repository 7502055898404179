package hostcheck

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/ferry/ferry/virt/libvirt/hostinfo"
)

// kernel holds the system calls and files that the checks read, so that a test can fake them.
type kernel struct {
	// root is the directory that holds /etc, /proc, /sys and /usr.
	root         string
	createVM     func() error
	synchronised func() (bool, error)
	label        func(path string) string
	statfs       func(path string, stat *unix.Statfs_t) error
	bridgeNames  func() ([]string, error)
}

func realKernel() kernel {
	return kernel{
		root:         "/",
		createVM:     createVM,
		synchronised: synchronised,
		label:        selinuxLabel,
		statfs:       unix.Statfs,
		bridgeNames:  hostinfo.BridgeNames,
	}
}

// createVM creates an empty virtual machine and closes it. That fails if another hypervisor holds the
// processor.
func createVM() error {
	const kvmCreateVM = 0xAE01
	device, err := os.OpenFile("/dev/kvm", os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer func() { _ = device.Close() }()
	for {
		vm, err := unix.IoctlRetInt(int(device.Fd()), kvmCreateVM)
		if err == nil {
			return unix.Close(vm)
		} else if !errors.Is(err, unix.EINTR) {
			return os.NewSyscallError("KVM_CREATE_VM", err)
		}
	}
}

// synchronised reads the kernel's estimate of the clock's error, as timedatectl does. The estimate reaches 16
// s when no time service adjusts the clock.
func synchronised() (bool, error) {
	var state unix.Timex
	_, err := unix.Adjtimex(&state)
	return state.Maxerror < 16_000_000, err
}

func selinuxLabel(path string) string {
	label := make([]byte, 1024)
	n, _ := unix.Getxattr(path, "security.selinux", label)
	return unix.ByteSliceToString(label[:max(n, 0)])
}
