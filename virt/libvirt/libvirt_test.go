package libvirt

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/virt"
)

func TestKVMIsPickedOnlyIfTheProcessorBacksIt(t *testing.T) {
	both, native := []string{"qemu", "kvm"}, map[bool]string{true: "kvm", false: "qemu"}[runtime.GOARCH == "amd64"]
	for _, test := range []struct {
		setting       string
		offered       []string
		cpuinfo, want string
	}{
		{"auto", both, "flags\t\t: fpu vmx sse\n", native},
		{"auto", both, "flags\t\t: fpu svm\n", native},
		{"auto", both, "flags\t\t: fpu hypervisor svm_lock\nbugs\t\t: vmx\n", "qemu"},
		{"auto", []string{"qemu"}, "flags\t\t: vmx\n", "qemu"},
		{"kvm", both, "", "kvm"},
		{"qemu", both, "flags\t\t: vmx\n", "qemu"},
	} {
		got, err := chooseVirtType(test.setting, test.offered, []byte(test.cpuinfo))
		require.NoError(t, err)
		assert.Equal(t, test.want, got, test)
	}
	_, err := chooseVirtType("kvm", []string{"qemu"}, nil)
	require.ErrorContains(t, err, "libvirt.virt_type")
}

func TestAServersNameStaysTextInItsDomain(t *testing.T) {
	domain, err := (&hostInfo{virtType: "qemu"}).newDomain("id", vm.Hardware{})
	require.NoError(t, err)
	_, err = applyDevices(domain, virt.Definition{
		ID: "id", Copy: "2-1", Machine: vm.Machine{Name: `</name></server></metadata><devices><disk/>`},
		Disks:    []virt.Disk{{Role: vm.RootDisk, File: virt.File{Path: `/srv/'"<&/root.qcow2`, Format: cloud.Qcow2}}},
		AuxFiles: map[string]string{},
	})
	require.NoError(t, err)
	text, err := domain.Marshal()
	require.NoError(t, err)
	var parsed libvirtxml.Domain
	require.NoError(t, parsed.Unmarshal(text))
	assert.Equal(t, virt.Guest{ID: "id", Copy: "2-1", Files: []string{`/srv/'"<&/root.qcow2`}}, guestOf(&parsed))
	assert.Len(t, parsed.Devices.Disks, 1)
}
