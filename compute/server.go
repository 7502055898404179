package compute

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"sync"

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
	if err := s.journal.write(s.id, changed); err != nil {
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
	if !filepath.IsLocal(c.ID) || filepath.Base(c.ID) != c.ID {
		return c, fmt.Errorf("%q cannot name a copy", c.ID)
	}
	if known, ok := s.findCopy(c.ID); ok {
		return known, nil
	}
	return c, s.update(func(r *record) { r.Copies = append(r.Copies, c) })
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
	tops := map[string]string{}
	for _, path := range guest.Files {
		name := filepath.Base(path)
		disk, _, isLayer := layers.Parse(name)
		if path != s.dir(c).Join(name) || !isLayer && name != layers.SwapName(c.ID) {
			return guest, fmt.Errorf("the domain uses %s, which Ferry did not give it", path)
		}
		if isLayer {
			tops[disk] = name
		}
	}
	if !maps.Equal(tops, c.Tops) {
		err = s.updateCopy(&c, func(c *diskCopy) { c.Tops = tops })
	}
	return guest, err
}

// load returns a copy with its present top layers, and whether its guest is running.
func (s *server) load(ctx context.Context, id string) (c diskCopy, running bool, err error) {
	guest, err := s.guest(ctx)
	if err != nil {
		return c, false, err
	}
	c, known := s.findCopy(id)
	if !known {
		return c, false, fmt.Errorf("this host has no copy %s of server %s", id, s.id)
	}
	return c, guest.Running && guest.Copy == id, nil
}

func (s *server) dirName(copyID string) string { return s.id + "." + copyID }

func (s *server) dir(c diskCopy) layers.Dir {
	return layers.Dir{Path: filepath.Join(s.instances, c.Dir), Base: s.bases.File(c.Machine.Base), Tool: s.Disks}
}

// sizes gives the size of each disk of c that holds data.
func (c diskCopy) sizes() map[string]int64 {
	sizes := map[string]int64{layers.Root: c.Machine.RootBytes}
	if c.Machine.EphemeralBytes > 0 {
		sizes[layers.Ephemeral] = c.Machine.EphemeralBytes
	}
	return sizes
}

// chains names the layers of each disk of c, from the overlay up.
func (s *server) chains(c diskCopy) (map[string][]string, error) {
	chains := map[string][]string{}
	for disk, top := range c.Tops {
		chain, err := s.dir(c).Chain(top)
		if err != nil {
			return nil, err
		}
		chains[disk] = chain
	}
	return chains, nil
}

func allLayers(chains map[string][]string) []string {
	return slices.Concat(slices.Collect(maps.Values(chains))...)
}
