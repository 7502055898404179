package libvirt

import (
	"cmp"
	"context"
	"encoding/xml"

	lv "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/virt"
)

// Mark also ends the domain's autostart, which could start a copy that has moved away.
func (h *hypervisor) Mark(ctx context.Context, id, copyID string, machine vm.Machine, has virt.AdoptedFiles) (vm.Hardware, error) {
	mark, err := xml.Marshal(struct {
		XMLName xml.Name `xml:"server"`
		Copy    string   `xml:"copy,attr"`
		Name    string   `xml:"name"`
	}{Copy: copyID, Name: machine.Name})
	var saved *libvirtxml.Domain
	err = cmp.Or(err, h.change(ctx, id, func(conn *lv.Libvirt, domain lv.Domain) (err error) {
		if saved, err = readSaved(conn, domain); err != nil {
			return err
		}
		live, err := readDomain(conn, domain)
		if err != nil {
			return err
		}
		copyFirmware(saved, live)
		return setMark(conn, domain, lv.OptString{string(mark)}, false)
	}))
	if err != nil {
		return machine.Hardware, err
	}
	roles := map[string]string{}
	for role, path := range has.AuxFiles {
		roles[path] = role
	}
	for role, files := range has.Disks {
		roles[files[len(files)-1].Path] = role
	}
	return h.pin(ctx, machine, saved, roles)
}

func (h *hypervisor) Unmark(ctx context.Context, id string, has virt.AdoptedFiles) error {
	return ignoreMissing(h.change(ctx, id, func(conn *lv.Libvirt, domain lv.Domain) error { return setMark(conn, domain, nil, has.Autostart) }))
}

func setMark(conn *lv.Libvirt, domain lv.Domain, element lv.OptString, autostart bool) error {
	active, err := conn.DomainIsActive(domain)
	where := lv.DomainAffectConfig
	if active == 1 {
		where |= lv.DomainAffectLive
	}
	if err == nil {
		err = conn.DomainSetMetadata(domain, int32(lv.DomainMetadataElement), element, lv.OptString{"ferry"}, lv.OptString{ownershipURI}, where)
	}
	if err != nil {
		return err
	}
	return conn.DomainSetAutostart(domain, map[bool]int32{true: 1}[autostart])
}
