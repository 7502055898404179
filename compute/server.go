package compute

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"sync"

	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/layers"
)

// server is what this host has of one server.
type server struct {
	*agent
	id string

	mu      sync.Mutex
	record  record
	running *job
	console *consoleSession
	// floor is the lowest fence that was valid when the agent started.
	floor  wire.Fence
	outage outage
	// savingTPM keeps an older state from being written over a newer one.
	savingTPM sync.Mutex
}

// update changes the record, and its journal first.
func (s *server) update(change func(*record)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.updateLocked(change)
}

func (s *server) updateLocked(change func(*record)) error {
	changed := s.record.clone()
	change(&changed)
	if err := s.journal.write(s.id, changed, true); err != nil {
		return err
	}
	s.record = changed
	return nil
}

// updateCopy changes c and its entry in the record alike.
func (s *server) updateCopy(c *diskCopy, change func(*diskCopy)) error {
	return s.update(func(r *record) {
		if at := r.find(c.ID); at >= 0 {
			change(&r.Copies[at])
			*c = r.Copies[at]
		}
	})
}

// addCopy journals a copy before any of its files exist, so that none can be left unaccounted for.
// If the copy is known already, it returns it as it stands.
func (s *server) addCopy(c diskCopy) (diskCopy, error) {
	if !isFileName(c.ID) || !isFileName(c.Dir) {
		return c, fmt.Errorf("%q in %q cannot name a copy", c.ID, c.Dir)
	}
	if known, ok := s.findCopy(c.ID); ok {
		return known, nil
	}
	if c.hasTPM() {
		defer s.newTPM.Send()
	}
	return c, s.update(func(r *record) { r.Copies = append(r.Copies, c) })
}

func isFileName(name string) bool {
	return filepath.IsLocal(name) && filepath.Base(name) == name && name != "."
}

func (s *server) copies() []diskCopy {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.record.Copies
}

func (s *server) findCopy(id string) (diskCopy, bool) {
	for _, c := range s.copies() {
		if c.ID == id {
			return c, true
		}
	}
	return diskCopy{}, false
}

func (s *server) requireCopy(id string) (diskCopy, error) {
	c, known := s.findCopy(id)
	if !known {
		return c, fmt.Errorf("this host has no copy %s of server %s", id, s.id)
	}
	return c, nil
}

// guest asks the hypervisor for the server's guest, and brings the journal up to date with the
// layers that it writes to. It refuses a guest that this agent did not define.
func (s *server) guest(ctx context.Context) (virt.Guest, error) {
	guest, err := s.Hypervisor.Inspect(ctx, s.id)
	if err != nil || guest.ID == "" {
		return guest, err
	}
	c, known := s.findCopy(guest.Copy)
	if !known {
		return guest, fmt.Errorf("a domain with UUID %s exists here that this agent did not define", s.id)
	}
	tops, _ := s.topsOf(c, guest) // somebody else's disk stands in the way of a move, and of nothing else
	if !maps.Equal(tops, c.Tops) {
		err = s.updateCopy(&c, func(c *diskCopy) { c.Tops = tops })
	}
	return guest, err
}

// topsOf names the layers that a guest which is defined on c writes to. A disk that somebody has detached
// keeps its top, or its files would be swept. The error tells of a disk that is not Ferry's.
func (s *server) topsOf(c diskCopy, guest virt.Guest) (tops map[string]string, stray error) {
	tops = maps.Clone(c.Tops)
	for _, path := range guest.Files {
		name := s.dir(c).NameOf(path)
		if disk, _, isLayer := layers.Parse(name); isLayer && tops[disk] != "" {
			tops[disk] = name
		} else if path != s.side(c, layers.Swap) {
			stray = fmt.Errorf("the domain uses %s, which Ferry did not give it", path)
		}
	}
	return tops, stray
}

// load returns a copy with its present top layers, and whether its guest is running.
func (s *server) load(ctx context.Context, id string) (c diskCopy, running bool, err error) {
	guest, err := s.guest(ctx)
	if err != nil {
		return c, false, err
	}
	c, err = s.requireCopy(id)
	return c, guest.Running && guest.Copy == id, err
}

func (s *server) dirName(copyID string) string { return s.id + "." + copyID }

func (s *server) dir(c diskCopy) layers.Dir {
	dir := layers.Dir{Path: filepath.Join(s.instances, c.Dir), Base: c.Adopted.Base, Adopted: c.Adopted.Disks, Tool: s.Disks}
	if c.hasCachedBase() {
		dir.Base = s.bases.File(c.Machine.Base)
	}
	return dir
}

// hasCachedBase is false for a server with no base, and for one whose base was adopted where it lies.
func (c diskCopy) hasCachedBase() bool {
	return c.Machine.Base.SHA256 != "" && c.Adopted.Base.Path == ""
}

// chains gives the layers of each disk of c.
func (s *server) chains(c diskCopy) (map[string]layers.Chain, error) {
	chains := map[string]layers.Chain{}
	for disk, top := range c.Tops {
		chain, err := s.dir(c).Chain(top)
		if err != nil {
			return nil, err
		}
		chains[disk] = chain
	}
	return chains, nil
}

// recordTops lets another host find the copy's top layers, and next, which are about to be put over them.
func (s *server) recordTops(c diskCopy, next map[string]string) error {
	if dir := s.dir(c); s.mayBeShared || dir.HasCopy(c.ID) {
		return dir.RecordTops(c.ID, layers.Tops{Now: c.Tops, Next: next})
	}
	return nil
}

// hasFilesElsewhere is true of an adopted copy, which no other host could run from its directory.
func (c diskCopy) hasFilesElsewhere() bool {
	return len(c.Adopted.Disks)+len(c.Adopted.AuxFiles) > 0 || c.Adopted.Base.Path != ""
}

// link makes the disks of c safe to open here. On a shared directory they may have been another host's last.
func (s *server) link(ctx context.Context, c diskCopy) error {
	chains, err := s.chains(c)
	for _, chain := range chains {
		err = errors.Join(err, s.dir(c).Link(ctx, chain))
	}
	return err
}

func allLayers(chains map[string]layers.Chain) (names []string) {
	for _, chain := range chains {
		names = append(names, chain.Names...)
	}
	return names
}

func allocated(chains map[string]layers.Chain) (total int64, err error) {
	for _, chain := range chains {
		bytes, chainErr := layers.Allocated(chain.Files...)
		total, err = total+bytes, cmp.Or(err, chainErr)
	}
	return total, err
}
