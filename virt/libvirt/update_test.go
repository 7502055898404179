package libvirt

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/demand"
	"github.com/ferry/ferry/internal/process"
	daemon "github.com/ferry/ferry/test/hypervisor"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/libvirt/hostinfo"
)

// The update replaces QEMU, while libvirtd runs, with one whose best processor has no AES.
func TestAGuestStartsWithoutAFeatureThatAnUpdateHasTaken(t *testing.T) {
	qemu, err := process.Find("qemu-system-x86_64")
	require.NoError(t, err)
	bin := t.TempDir()
	install := func(options string) {
		require.NoError(t,
			os.WriteFile(filepath.Join(bin, filepath.Base(qemu)),
				fmt.Appendf(nil, "#!/bin/sh\nexec %s \"$@\" %s\n", qemu, options), 0o700))
	}
	install("")
	started := daemon.Start(t, daemon.Options{
		Prepare: func(_ string, cmd *exec.Cmd) { cmd.Env = append(cmd.Env, "PATH="+bin+":/usr/sbin:/usr/bin") },
	})
	cfg := started.Config()
	cfg.CPUMode = "host-model"
	h := hostWith(t, started, cfg)
	g := h.ferryGuest(t, nil).define()
	require.Contains(t, g.Machine.Hardware.CPUFeatures(), "aes")
	h.Virsh("attach-disk", g.ID, g.blank("x.img"), "vdx", "--config")

	// libvirt notices a new QEMU by the file's timestamp, in whole seconds. The first probe took more than a
	// second, so the timestamp differs.
	install("-global max-x86_64-cpu.aes=off")
	host, err := h.driver.Describe(t.Context(), virt.Fresh)
	require.NoError(t, err)
	assert.Equal(t, []hosttrait.Trait{"cpu:aes"}, hosttrait.Missing(g.Machine.Hardware.Needs, host.Facts.Offers))
	require.ErrorContains(t, h.driver.Start(t.Context(), g.ID), "aes")
	require.ErrorContains(t, h.driver.Validate(t.Context(), g.Definition), "aes")

	g.DisabledCPUFeatures = []string{"aes"}
	require.NoError(t, h.driver.Validate(t.Context(), g.Definition))
	pinned, err := h.driver.AdaptToHost(t.Context(), g.Definition)
	require.NoError(t, err)
	assert.Equal(t, []string{"aes"}, g.Machine.Hardware.CPUFeaturesLostIn(pinned))
	g.Machine.Hardware, g.DisabledCPUFeatures = pinned, nil
	assert.Equal(t, []string{"the disk vdx was added"}, g.start().changes(), "that is neither dropped nor pinned")
	assert.Contains(t, h.Virsh("dumpxml", g.ID), "policy='disable' name='aes'")
	assert.NoError(t, h.driver.Validate(t.Context(), g.Definition))
}

func TestAQcow2FirmwareIsNotTakenForRaw(t *testing.T) {
	h := startHost(t)
	g := h.ferryGuest(t, map[string]string{"hw_firmware_type": "uefi"})
	probe, err := h.driver.(*hypervisor).probe(t.Context())
	require.NoError(t, err)
	installed, _ := hostinfo.FindFirmware(hostinfo.DescriptorDir, probe.LibvirtVersion, false)
	describe := func(name string, f hostinfo.Firmware) {
		require.NoError(t,
			os.WriteFile(filepath.Join(g.dir, name),
				fmt.Appendf(nil, `{"interface-types": ["uefi"], "targets": [{"architecture": "x86_64"}],
			"mapping": {"executable": {"filename": %q, "format": %q}, "nvram-template": {"filename": %q, "format": %q}}}`,
					f.Code.Filename, f.Code.Format, f.Variables.Filename, f.Variables.Format), 0o600))
	}
	convert := func(raw hostinfo.FlashFile) hostinfo.FlashFile {
		path := filepath.Join(g.dir, filepath.Base(raw.Filename)+".qcow2")
		g.qemuImg("convert", "-f", "raw", "-O", "qcow2", raw.Filename, path)
		return hostinfo.FlashFile{Filename: path, Format: cloud.Qcow2}
	}
	probe.FirmwareDir = g.dir
	describe("10-mixed.json", hostinfo.Firmware{Code: installed.Code, Variables: convert(installed.Variables)})
	describe("20-qcow2.json", hostinfo.Firmware{Code: convert(installed.Code), Variables: convert(installed.Variables)})

	if probe.LibvirtVersion >= hostinfo.FirmwareFormatsSince {
		fresh := h.ferryGuest(t, map[string]string{"hw_firmware_type": "uefi"}).define().start()
		assert.Regexp(t, `(?s)<loader [^>]*format='qcow2'.*<nvram [^>]* format='qcow2'`, fresh.saved())
	} else {
		_, err := h.driver.Define(t.Context(), g.Definition)
		require.ErrorContains(t, err, "no UEFI firmware")
	}

	describe("30-raw.json", installed)
	assert.NotContains(t, g.define().Machine.Hardware.Platform, ".fd.qcow2", "a raw one suits every host")
	if probe.LibvirtVersion < hostinfo.FirmwareFormatsSince {
		g.Machine.Hardware.Platform = strings.Replace(g.Machine.Hardware.Platform, "<loader ", `<loader format="qcow2" `, 1)
		assert.ErrorContains(t, h.driver.Validate(t.Context(), g.Definition),
			"would take for raw", "pinned on a host with a newer libvirt")
	}
}

func TestTheConfigDriveIsOnABusThatTheGuestHasADriverFor(t *testing.T) {
	h := startHost(t)
	for properties, bus := range map[[3]string]string{
		{"pc"}:                          "ide",
		{"q35"}:                         "scsi",
		{"q35", "os_type", "windows"}:   "sata",
		{"q35", "hw_disk_bus", "sata"}:  "sata",
		{"pc", "hw_cdrom_bus", " SCSI"}: "scsi",
		{"pc", "hw_cdrom_bus", "sata"}:  "sata",
		{"q35", "hw_cdrom_bus", "sata"}: "sata",
	} {
		saved := h.ferryGuest(t, map[string]string{"hw_machine_type": properties[0], properties[1]: properties[2]}).
			define().saved()
		assert.Regexp(t, `config.img'/>\s*<target dev='\w+' bus='`+bus, saved, properties)
		assert.Equal(t, bus == "scsi", strings.Contains(saved, "virtio-scsi"), properties)
	}
	for machine, bus := range map[string]string{"q35": "ide", "pc": "usb"} {
		properties := map[string]string{"hw_machine_type": machine, "hw_cdrom_bus": bus}
		_, err := demand.Hardware(cloud.Flavor{}, properties, nil)
		assert.ErrorContains(t, cmp.Or(demand.Check(demand.ImageProperty, properties, nil), err), "hw_cdrom_bus")
	}
}
