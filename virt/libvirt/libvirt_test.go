package libvirt

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/libvirt/definition"
	"github.com/ferry/ferry/virt/libvirt/hostinfo"
)

func TestAServersNameStaysTextInItsDomain(t *testing.T) {
	domain, err := (&hostinfo.Host{VirtType: "qemu"}).NewDomain("id", vm.Hardware{})
	require.NoError(t, err)
	_, err = definition.ApplyDevices(domain, virt.Definition{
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
