package definition

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"libvirt.org/go/libvirtxml"
)

func TestOnlyAnEmulatedGuestOfAnOldQEMUGetsOddMemory(t *testing.T) {
	const old, sound = 7_002_000, 10_000_000
	domain := func(kind string) *libvirtxml.Domain {
		return &libvirtxml.Domain{Type: kind, Memory: &libvirtxml.DomainMemory{Value: 1024, Unit: "KiB"}}
	}
	for version, d := range map[uint64]*libvirtxml.Domain{old: domain("kvm"), sound: domain("qemu")} {
		assert.False(t, MissesWrites(d, version))
		AddOddMemory(d, version)
		assert.Nil(t, d.QEMUCommandline)
	}

	emulated := domain("qemu")
	require.True(t, MissesWrites(emulated, old))
	AddOddMemory(emulated, old)
	assert.False(t, MissesWrites(emulated, old))
	assert.Contains(t, emulated.QEMUCommandline.Args, libvirtxml.DomainQEMUCommandlineArg{Value: "size=1032k"})
	removeOddMemory(emulated)
	assert.Equal(t, domain("qemu"), emulated)

	emulated.CPU = &libvirtxml.DomainCPU{Numa: &libvirtxml.DomainNuma{}}
	AddOddMemory(emulated, old)
	assert.True(t, MissesWrites(emulated, old), "a guest with its own layout of memory has to be paused")
}
