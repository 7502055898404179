package definition

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/domainxml"
)

func TestHeadroomIsRenewedAndLeavesNoTrace(t *testing.T) {
	plain := func() *libvirtxml.Domain {
		domain, err := domainxml.Parse(`<domain type="kvm"><memory>524288</memory><vcpu>2</vcpu><cpu/>
			<devices><disk><driver/><target bus="virtio"/></disk></devices></domain>`)
		require.NoError(t, err)
		return domain
	}
	const qemu = 7_002_000
	domain, limit := plain(), vm.Compute{VCPUs: 8, RAMMiB: 2000}
	require.True(t, RenewHeadroom(domain, limit, qemu))
	least, most := Bounds(domain)
	assert.Equal(t, []vm.Compute{{VCPUs: 1, RAMMiB: 512}, {VCPUs: 8, RAMMiB: 2048}}, []vm.Compute{least, most})
	assert.Equal(t, new(uint(2)), domain.Devices.Disks[0].Driver.Queues, "the disk keeps a queue for each vCPU")
	assert.False(t, RenewHeadroom(domain, limit, qemu))

	require.True(t, RenewHeadroom(domain, vm.Compute{VCPUs: 2, RAMMiB: 512}, qemu))
	wanted, _ := plain().Marshal()
	got, _ := domain.Marshal()
	assert.Equal(t, wanted, got)
}
