package compute

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt/layers"
)

// maxConsoleBytes is Nova's limit too.
const maxConsoleBytes = 100 << 10

func (a *agent) inspectGuest(ctx context.Context, query wire.GuestQuery) (wire.GuestPower, error) {
	guest, err := a.Hypervisor.Inspect(ctx, query.ServerID)
	c, _ := a.server(query.ServerID).findCopy(guest.Copy)
	return wire.GuestPower{Running: guest.Running, HostRebooted: c.BootID != "" && c.BootID != a.bootID}, err
}

func (a *agent) consoleLog(_ context.Context, query wire.GuestQuery) (wire.Console, error) {
	s := a.server(query.ServerID)
	copies := slices.DeleteFunc(slices.Clone(s.copies()), func(c diskCopy) bool { return c.Quarantined })
	if len(copies) == 0 {
		return wire.Console{}, fault.New(fault.Conflict, "the server is not on its host yet")
	}
	newest := copies[len(copies)-1]
	path := s.dir(newest).Join(layers.ConsoleName)
	if !exists(path) && newest.Adopted.Console != "" { // it has not been started on a definition of Ferry's yet
		path = newest.Adopted.Console
	}
	tail, err := layers.ConsoleTail(path, maxConsoleBytes)
	return wire.Console{Output: strings.ToValidUTF8(string(tail), "\uFFFD")}, err
}

// usualStart stands in until the agent has timed a start.
const usualStart = 500 * time.Millisecond

func (a *agent) measureCopy(_ context.Context, query wire.CopyQuery) (measure wire.CopyMeasure, err error) {
	s := a.server(query.ServerID)
	c, known := s.findCopy(query.Copy)
	if !known {
		return measure, fault.New(fault.Conflict, "the server is not on its host")
	}
	chains, err := s.chains(c)
	if err != nil {
		return measure, err
	}
	measure = wire.CopyMeasure{Dir: c.Dir, Rate: a.sender.Rate(), Start: cmp.Or(time.Duration(a.lastStart.Load()), usualStart)}
	measure.Bytes, err = allocated(chains)
	if measure.BytesOff = measure.Bytes; a.cfg.Transfer.Precopy {
		measure.BytesOff = min(measure.Bytes, smallRest)
	}
	return measure, err
}

// findFiles only looks, so it is a guess: a move itself goes by a nonce and by the base's digest.
func (a *agent) findFiles(_ context.Context, query wire.FileQuery) (wire.FilesFound, error) {
	_, dirErr := os.Stat(filepath.Join(a.instances, query.Dir))
	_, baseErr := os.Stat(a.bases.File(query.Base).Path)
	return wire.FilesFound{Dir: dirErr == nil, Base: baseErr == nil || query.Base.SHA256 == ""}, nil
}
