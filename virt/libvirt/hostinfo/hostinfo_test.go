package hostinfo

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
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
