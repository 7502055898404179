package compute

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"

	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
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
	copies := s.copies()
	if len(copies) == 0 {
		return wire.Console{}, fault.New(fault.Conflict, "the server is not on its host yet")
	}
	file, err := os.Open(s.dir(copies[len(copies)-1]).Join(consoleFile))
	if errors.Is(err, fs.ErrNotExist) { // it has not run on this host
		return wire.Console{}, nil
	} else if err != nil {
		return wire.Console{}, err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return wire.Console{}, err
	}
	tail, err := io.ReadAll(io.NewSectionReader(file, max(info.Size()-maxConsoleBytes, 0), maxConsoleBytes))
	return wire.Console{Output: strings.ToValidUTF8(string(tail), "\uFFFD")}, err
}
