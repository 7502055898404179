package libvirt

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/demand"
	"github.com/ferry/ferry/internal/process"
	daemon "github.com/ferry/ferry/test/hypervisor"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/layers"
)

// testHost is a real libvirtd and its driver.
type testHost struct {
	*daemon.Host
	driver virt.Hypervisor
}

func startHost(t *testing.T) testHost {
	started := daemon.Start(t, daemon.Options{})
	return hostWith(t, started, started.Config())
}

func hostWith(t *testing.T, started *daemon.Host, cfg config.Libvirt) testHost {
	driver, err := New(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { _ = driver.Hypervisor.Close() })
	return testHost{started, driver.Hypervisor}
}

// testGuest has blank disks, so it boots nothing.
type testGuest struct {
	testHost
	virt.Definition
	t   *testing.T
	dir string
}

func (h testHost) newGuest(t *testing.T) *testGuest {
	g := &testGuest{testHost: h, t: t, dir: t.TempDir()}
	g.Definition = virt.Definition{
		ID: uuid.NewString(), Copy: "1-1", Machine: vm.Machine{VCPUs: 1, RAMMiB: 64},
		AuxFiles: map[string]string{}, Console: filepath.Join(g.dir, layers.ConsoleName),
	}
	t.Cleanup(func() {
		_, _ = h.Try("destroy", g.ID)
		_, _ = h.Try("undefine", g.ID, "--nvram", "--snapshots-metadata", "--checkpoints-metadata")
	})
	return g
}

func (g *testGuest) blank(name string) string {
	path := filepath.Join(g.dir, name)
	require.NoError(g.t, os.WriteFile(path, make([]byte, 1<<20), 0o600))
	return path
}

func (g *testGuest) qemuImg(args ...string) {
	_, err := process.Run(g.t.Context(), "qemu-img", args...)
	require.NoError(g.t, err)
}

func (g *testGuest) addDisk() {
	role := vm.DataDisk(len(g.Disks))
	path := filepath.Join(g.dir, layers.Name(role, 0))
	g.qemuImg("create", "-f", "qcow2", path, "1M")
	g.Disks = append(g.Disks, virt.Disk{Role: role, File: virt.File{Path: path, Format: cloud.Qcow2}})
}

// ferryGuest returns a guest as Ferry would build it from an image's properties, with two disks and a config
// drive. It is not defined yet.
func (h testHost) ferryGuest(t *testing.T, properties map[string]string) *testGuest {
	g := h.newGuest(t)
	var err error
	g.Machine.Hardware, err = demand.Hardware(cloud.Flavor{},
		properties, []vm.NIC{{MAC: "52:54:00:00:00:01", Bridge: "br0"}})
	require.NoError(t, err)
	g.addDisk()
	g.addDisk()
	g.Machine.EphemeralBytes, g.Machine.Seed = cloud.MiB, &vm.Seed{}
	g.AuxFiles[layers.ConfigDrive], g.AuxFiles[layers.NVRAM] = g.blank("config.img"), filepath.Join(g.dir, "nvram.img")
	return g
}

func (g *testGuest) define() *testGuest {
	var err error
	g.Machine.Hardware, err = g.driver.Define(g.t.Context(), g.Definition)
	require.NoError(g.t, err)
	return g
}

func (g *testGuest) start() *testGuest {
	require.NoError(g.t, g.driver.Start(g.t.Context(), g.ID))
	return g
}

func (g *testGuest) saved() string { return g.Virsh("dumpxml", "--inactive", g.ID) }

// edit is `virsh edit`.
func (g *testGuest) edit(from, to string) {
	require.Contains(g.t, g.saved(), from)
	g.Virsh("define", g.File(strings.Replace(g.saved(), from, to, 1)))
}

func (g *testGuest) changes() []string {
	changes, err := g.driver.Changes(g.t.Context(), g.Definition)
	require.NoError(g.t, err)
	return changes
}

// xmlParts are the parts of a domain's XML that an operator writes by hand. DIR in them stands for the
// guest's directory.
type xmlParts struct{ settings, os, devices string }

func (h testHost) foreignGuest(t *testing.T, parts xmlParts) *testGuest {
	g := h.newGuest(t)
	g.addDisk()
	g.blank("medium.iso")
	if parts.os == "" {
		parts.os = `<os><type arch="x86_64" machine="pc">hvm</type></os>`
	}
	text := fmt.Sprintf(
		`<domain type="qemu"><name>%s</name><uuid>%s</uuid><memory unit="MiB">64</memory>%s%s<features><acpi/></features>
		<devices><disk type="file"><driver name="qemu" type="qcow2"/><source file="DIR/root.qcow2"/><target dev="vda"/></disk>%s</devices></domain>`,
		g.ID[:8], g.ID, parts.settings, parts.os, parts.devices,
	)
	h.Virsh("define", h.File(strings.ReplaceAll(text, "DIR", g.dir)))
	return g
}

func (g *testGuest) findForeign() virt.Foreign {
	found, err := g.driver.ListForeign(g.t.Context())
	require.NoError(g.t, err)
	for _, f := range found {
		if f.ID == g.ID {
			return f
		}
	}
	require.FailNow(g.t, "the survey has missed the domain")
	return virt.Foreign{}
}

func (g *testGuest) adopt() *testGuest {
	f := g.findForeign()
	require.Empty(g.t, f.Refusal)
	g.Machine.VCPUs, g.Machine.RAMMiB, g.AuxFiles = f.VCPUs, f.RAMMiB, f.AuxFiles
	g.Machine.Hardware.Adopted = f.Domain.Disks
	var err error
	g.Machine.Hardware, err = g.driver.Mark(g.t.Context(), g.ID, g.Copy, g.Machine, f.AdoptedFiles)
	require.NoError(g.t, err)
	return g
}
