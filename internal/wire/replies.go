package wire

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"

	"github.com/google/uuid"

	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/domainxml"
	"github.com/ferry/ferry/internal/fault"
)

const (
	// These limits keep what a host says within the columns that store it.
	maxCause      = 4000
	maxDefinition = 1 << 20
	maxDevice     = 64
)

// DecodeReply reads the reply to a request, and refuses one that does not answer it. Nothing else may be stored or acted on.
func DecodeReply[Reply any](request any, encoded json.RawMessage) (Reply, error) {
	var reply Reply
	err := json.Unmarshal(encoded, &reply)
	if err == nil {
		err = checkReply(request, reply)
	}
	if err != nil {
		return *new(Reply), invalidReply(err)
	}
	return reply, nil
}

func invalidReply(why error) *fault.Error {
	return fault.Hide(fault.Internal, "the answer made no sense", errors.New(Shorten(why.Error())))
}

// Shorten cuts a host's words to a length that can be stored.
func Shorten(text string) string { return fmt.Sprintf("%.*s", maxCause, text) }

// DecodeFailure cuts another role's account of a failure to a size that can be stored. It is not
// believed if it has no words, or is of a kind that only a conductor's own decision can give.
func DecodeFailure(told *fault.Error) (failure *fault.Error, believed bool) {
	if told.Message == "" || len(told.Kind) > 64 ||
		slices.Contains([]fault.Kind{"", fault.WrittenOff, fault.Cancelled}, told.Kind) {
		return invalidReply(fmt.Errorf("it is a failure of the kind %q, which says %q", told.Kind, told.Message)), false
	}
	return &fault.Error{Kind: told.Kind, Message: Shorten(told.Message), Detail: Shorten(told.Detail)}, true
}

// Check refuses a report that the ledger could not work with.
func (r HostReport) Check() error {
	err := cmp.Or(
		unless(r.Name != "" && r.UUID != "", "it names no host"),
		counts(r.Total.VCPUs, r.Total.RAMMiB, r.Total.DiskGiB, r.Foreign.VCPUs,
			r.Foreign.RAMMiB, r.Foreign.DiskGiB, r.FreeDiskBytes),
	)
	if err != nil {
		return fault.New(fault.Invalid, "the host's report makes no sense: %v", err)
	}
	return nil
}

func checkReply(request, reply any) error {
	switch r := reply.(type) {
	case CopyReport:
		return r.check()
	case PrepResizeResult:
		asked, _ := request.(PrepResizeArgs)
		return r.check(asked)
	case SendResult:
		return counts(r.Bytes)
	case ResizeInstanceResult:
		asked, _ := request.(ResizeInstanceArgs)
		return r.check(asked)
	case ActivateResult:
		// A guest that is only brought back, or that did not start, may never have been pinned.
		_, back := request.(RestoreArgs)
		if r.Hardware.Pin() == "" && (back || r.Problem != "") {
			return nil
		}
		return pinned(r.Hardware)
	case vm.Hardware:
		return pinned(r)
	case vm.Machine:
		return checkMachine(request, r)
	case CopyMeasure:
		return cmp.Or(counts(r.Bytes, r.BytesOff, int64(r.Start)), unless(r.Rate > 0, "its link has no rate"))
	case []vm.Domain:
		return each(r, checkDomain)
	case Inventory:
		return r.check()
	case Ranking:
		asked, _ := request.(Placement)
		return r.check(asked)
	case []Assignment:
		asked, _ := request.(BatchPlacement)
		return checkAssignments(asked, r)
	}
	return nil
}

func unless(holds bool, format string, args ...any) error {
	if holds {
		return nil
	}
	return fmt.Errorf(format, args...)
}

func each[Item any](items []Item, check func(Item) error) error {
	for _, item := range items {
		if err := check(item); err != nil {
			return err
		}
	}
	return nil
}

func counts(numbers ...int64) error {
	return unless(slices.Min(numbers) >= 0, "it counts %d of something", slices.Min(numbers))
}

func pinned(h vm.Hardware) error {
	size := len(h.Platform) + len(h.Definition)
	if size == 0 || size > maxDefinition {
		return fmt.Errorf("the guest's definition has %d bytes", size)
	}
	_, err := domainxml.Split(vm.Machine{Hardware: h})
	return cmp.Or(err, each(h.Disks, func(d vm.Disk) error {
		return unless(d.Name != "" && len(d.Name+d.Device.Bus+d.Device.Target+d.Device.Slot) <= maxDevice,
			"it has the disk %q", d.Name)
	}), each(h.NICs, func(n vm.NIC) error {
		_, err := net.ParseMAC(n.MAC)
		return cmp.Or(err, unless(len(n.Device.Bus+n.Device.Slot) <= maxDevice, "it has the port %q", n.MAC))
	}))
}

func (r CopyReport) check() error {
	err := cmp.Or(counts(r.Bytes), unless(r.Sizes[vm.RootDisk] > 0, "it has no root disk"),
		unless(r.Nonce == "" || r.Dir != "", "it names no directory"))
	for disk, size := range r.Sizes {
		err = cmp.Or(err, counts(size), unless(r.Nonce == "" || r.Tops[disk] != "", "its %s disk has no top layer", disk))
	}
	return err
}

func (r PrepResizeResult) check(asked PrepResizeArgs) error {
	if asked.Over != "" {
		return unless(r.Peer == nil && !r.NeedsBase && !r.Shared, "it expects a transfer to the server's own host")
	}
	if r.Peer == nil || r.Peer.Fingerprint == "" || r.Peer.Ticket == "" {
		return errors.New("it names no peer to send to")
	}
	_, _, err := net.SplitHostPort(r.Peer.Address)
	return cmp.Or(err, unless(!r.Shared || asked.Source.Nonce != "", "it shares a directory that has no nonce"))
}

func (r ResizeInstanceResult) check(asked ResizeInstanceArgs) error {
	err := cmp.Or(counts(r.Bytes, int64(r.Off)),
		unless(asked.Peer == nil || r.Layers[vm.RootDisk] > 0, "it sent no root disk"))
	for disk, layers := range r.Layers {
		err = cmp.Or(err, unless(layers > 0, "it sent no layer of the %s disk", disk))
	}
	return err
}

func checkMachine(request any, m vm.Machine) error {
	if asked, adopted := request.(NewCopy); adopted {
		return cmp.Or(pinned(m.Hardware), unless(m.Size() == asked.Machine.Size(), "the guest has %s", m.Size()))
	}
	return unless(min(m.VCPUs, m.RAMMiB, m.RootBytes) > 0, "the guest has %s", m.Size())
}

func checkDomain(d vm.Domain) error {
	err := cmp.Or(unless(uuid.Validate(d.ID) == nil, "a domain has the id %q", d.ID),
		counts(d.VCPUs, d.RAMMiB, d.SwapBytes))
	for _, size := range d.Disks {
		err = cmp.Or(err, counts(size))
	}
	return err
}

func (r Inventory) check() error {
	return cmp.Or(unless(r.Path != "", "it names no directory of instances"), each(r.Copies, func(c InventoryCopy) error {
		return unless(uuid.Validate(c.ServerID) == nil && c.Copy != "" && c.Dir != "", "it has copy %q of server %q in %q",
			c.Copy, c.ServerID, c.Dir)
	}))
}

// check holds a ranking to the demands that the ledger does not know of. A host that was denied would be offered without end.
func (r Ranking) check(asked Placement) error {
	return cmp.Or(unless(len(r.Hosts) > 0 || r.Explanation.Refusal != nil, "it has neither a host nor a refusal"),
		each(r.Hosts, func(c Candidate) error {
			denied := slices.ContainsFunc(asked.Denied, func(d Refusal) bool { return d.Host == c.Host })
			stays := asked.Source != nil && asked.Source.Stay == StayNever && asked.Source.Host == c.Host
			return cmp.Or(
				unless(c.Host != "" && cmp.Or(asked.Host, c.Host) == c.Host && !denied && !stays,
					"it offers the host %q, which is ruled out", c.Host),
				unless(min(c.Ratios.CPU, c.Ratios.RAM, c.Ratios.Disk) > 0, "it has no allocation ratios for %s", c.Host),
			)
		}))
}

func checkAssignments(asked BatchPlacement, hops []Assignment) error {
	known := map[string]bool{}
	for _, server := range asked.Servers {
		known[server.ServerID] = true
	}
	return each(hops, func(h Assignment) error {
		return unless(known[h.ServerID] && (h.To != "" || h.Refusal != ""), "it moves server %q from %q to %q",
			h.ServerID, h.From, h.To)
	})
}
