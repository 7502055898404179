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
	// These limits keep a host's replies within the database columns that store them.
	maxCause      = 4000
	maxDefinition = 1 << 20
	maxDevice     = 64
)

// DecodeReply decodes a reply and checks it against its request. No reply may be stored or acted on without
// this check.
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
	return fault.Hide(fault.Internal, "the answer made no sense", errors.New(Truncate(why.Error())))
}

// Truncate truncates text from a host to a length that can be stored.
func Truncate(text string) string { return fmt.Sprintf("%.*s", maxCause, text) }

// DecodeFailure truncates a fault from another role to a size that can be stored. The fault is invalid if it
// has no message, a malformed kind, or a kind that only a conductor may give. An internal fault then takes
// its place.
func DecodeFailure(reported *fault.Error) (failure *fault.Error, valid bool) {
	if reported.Message == "" || len(reported.Kind) > 64 ||
		slices.Contains([]fault.Kind{"", fault.WrittenOff, fault.Cancelled}, reported.Kind) {
		why := fmt.Errorf("it is a failure of the kind %q, which says %q", reported.Kind, reported.Message)
		return invalidReply(why), false
	}
	return &fault.Error{Kind: reported.Kind, Message: Truncate(reported.Message), Detail: Truncate(reported.Detail)}, true
}

// Check refuses a report that the ledger could not work with.
func (r HostReport) Check() error {
	err := cmp.Or(
		must(r.Name != "" && r.UUID != "", "it names no host"),
		nonNegative(r.Total.VCPUs, r.Total.RAMMiB, r.Total.DiskGiB,
			r.Foreign.VCPUs, r.Foreign.RAMMiB, r.Foreign.DiskGiB, r.FreeDiskBytes),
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
	case PrepReturnResult:
		asked, _ := request.(PrepReturnArgs)
		return r.check(asked)
	case HotPlugResult:
		asked, _ := request.(HotPlugArgs)
		return r.check(asked)
	case Peer:
		return must(r.Address != "" && r.Fingerprint != "" && r.Ticket != "", "it names no peer to send to")
	case SendResult:
		return nonNegative(r.Bytes)
	case ResizeInstanceResult:
		asked, _ := request.(ResizeInstanceArgs)
		return r.check(asked)
	case ActivateResult:
		// A guest that is only restored, or that did not start, may never have been pinned.
		_, restored := request.(RestoreArgs)
		if r.Hardware.Pin() == "" && (restored || r.Problem != "") {
			return nil
		}
		return checkPinned(r.Hardware)
	case vm.Hardware:
		return checkPinned(r)
	case vm.DeviceAddress:
		return must(len(r.Bus+r.Slot) <= maxDevice, "it gives the port the slot %q", r.Slot)
	case vm.Machine:
		return checkMachine(request, r)
	case MoveEstimate:
		return cmp.Or(nonNegative(r.Bytes, r.BytesOff, int64(r.Start)), must(r.Rate > 0, "its link has no rate"))
	case []vm.Domain:
		return checkEach(r, checkDomain)
	case Inventory:
		return r.check()
	case Ranking:
		asked, _ := request.(Placement)
		return r.check(asked)
	case []Assignment:
		asked, _ := request.(BatchPlacement)
		return checkAssignments(asked, r)
	}
	return checkLiveReply(reply)
}

func must(holds bool, format string, args ...any) error {
	if holds {
		return nil
	}
	return fmt.Errorf(format, args...)
}

func checkEach[Item any](items []Item, check func(Item) error) error {
	for _, item := range items {
		if err := check(item); err != nil {
			return err
		}
	}
	return nil
}

func nonNegative(numbers ...int64) error {
	return must(slices.Min(numbers) >= 0, "it counts %d of something", slices.Min(numbers))
}

func checkPinned(h vm.Hardware) error {
	size := len(h.Platform) + len(h.Definition)
	if size == 0 || size > maxDefinition {
		return fmt.Errorf("the guest's definition has %d bytes", size)
	}
	_, err := domainxml.Split(vm.Machine{Hardware: h})
	return cmp.Or(err, checkEach(h.Disks, func(d vm.Disk) error {
		return must(d.Name != "" && max(len(d.Name), len(d.Device.Bus+d.Device.Target+d.Device.Slot)) <= maxDevice,
			"it has the disk %q", d.Name)
	}), checkEach(h.NICs, func(n vm.NIC) error {
		_, err := net.ParseMAC(n.MAC)
		return cmp.Or(err, must(len(n.Device.Bus+n.Device.Slot) <= maxDevice, "it has the port %q", n.MAC))
	}))
}

func (r CopyReport) check() error {
	err := cmp.Or(nonNegative(r.Bytes), must(r.Sizes[vm.RootDisk] > 0 || r.RemoteRoot, "it has no root disk"),
		must(r.Nonce == "" || r.Dir != "", "it names no directory"))
	for disk, size := range r.Sizes {
		err = cmp.Or(err, nonNegative(size),
			must(r.Nonce == "" || r.Tops[disk] != "", "its %s disk has no top layer", disk))
	}
	return err
}

func (r PrepResizeResult) check(asked PrepResizeArgs) error {
	if asked.Over != "" {
		return must(r.Peer == nil && !r.NeedsBase && !r.Shared, "it expects a transfer to the server's own host")
	}
	if r.Peer == nil || r.Peer.Fingerprint == "" || r.Peer.Ticket == "" {
		return errors.New("it names no peer to send to")
	}
	_, _, err := net.SplitHostPort(r.Peer.Address)
	return cmp.Or(err, must(!r.Shared || asked.Source.Nonce != "", "it shares a directory that has no nonce"))
}

func (r ResizeInstanceResult) check(asked ResizeInstanceArgs) error {
	err := cmp.Or(nonNegative(r.Bytes, int64(r.Off)),
		must(asked.Peer == nil || r.Layers[vm.RootDisk] > 0 || r.RootStays, "it sent no root disk"))
	for disk, layers := range r.Layers {
		err = cmp.Or(err, must(layers > 0, "it sent no layer of the %s disk", disk))
	}
	return err
}

func checkMachine(request any, m vm.Machine) error {
	if asked, adopted := request.(NewCopy); adopted {
		return cmp.Or(checkPinned(m.Hardware), must(m.Size() == asked.Machine.Size(), "the guest has %s", m.Size()))
	}
	return must(min(m.VCPUs, m.RAMMiB) > 0 && (m.RootBytes > 0 || m.BootsFromVolume()), "the guest has %s", m.Size())
}

func checkDomain(d vm.Domain) error {
	err := cmp.Or(must(uuid.Validate(d.ID) == nil, "a domain has the id %q", d.ID),
		nonNegative(d.VCPUs, d.RAMMiB, d.SwapBytes))
	for _, size := range d.Disks {
		err = cmp.Or(err, nonNegative(size))
	}
	return err
}

func (r Inventory) check() error {
	checkCopy := func(c InventoryCopy) error {
		return must(uuid.Validate(c.ServerID) == nil && c.Copy != "" && c.Dir != "",
			"it has copy %q of server %q in %q", c.Copy, c.ServerID, c.Dir)
	}
	return cmp.Or(must(r.Path != "", "it names no directory of instances"), checkEach(r.Copies, checkCopy))
}

// check refuses a ranking that breaks the constraints of the request, which the ledger does not know of. For
// example, a host that the ledger has denied would otherwise be tried again forever.
func (r Ranking) check(asked Placement) error {
	return cmp.Or(must(len(r.Hosts) > 0 || r.Explanation.Refusal != nil, "it has neither a host nor a refusal"),
		checkEach(r.Hosts, func(c Candidate) error {
			denied := slices.ContainsFunc(asked.Denied, func(d Refusal) bool { return d.Host == c.Host })
			stays := asked.Source != nil && asked.Source.Stay == StayNever && asked.Source.Host == c.Host
			return cmp.Or(
				must(c.Host != "" && cmp.Or(asked.Host, c.Host) == c.Host && !denied && !stays,
					"it offers the host %q, which is ruled out", c.Host),
				must(min(c.Ratios.CPU, c.Ratios.RAM, c.Ratios.Disk) > 0, "it has no allocation ratios for %s", c.Host),
			)
		}))
}

func checkAssignments(asked BatchPlacement, assignments []Assignment) error {
	known := map[string]bool{}
	for _, server := range asked.Servers {
		known[server.ServerID] = true
	}
	return checkEach(assignments, func(a Assignment) error {
		return must(known[a.ServerID] && (a.To != "" || a.Refusal != ""),
			"it moves server %q from %q to %q", a.ServerID, a.From, a.To)
	})
}
