// Package rbd keeps volumes in Ceph, through Ceph's own programs and QEMU's driver. It names the keyring to them, and
// never a key. Not for import by other programs.
package rbd

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/fault"
)

// busyPoll is how often the deletion of an image that is still open is tried.
const busyPoll = time.Second

// Pool implements virt.Pool.
type Pool struct {
	cfg config.Ceph
	// maxDepth is the most ancestors that a clone may have, since a read may have to ask each of them in turn.
	maxDepth int
}

// New returns the pool that the settings name. It runs nothing.
func New(cfg config.Ceph) *Pool { return &Pool{cfg: cfg, maxDepth: 8} }

// Name implements virt.Pool.
func (p *Pool) Name() string { return p.cfg.Pool }

// List implements virt.Pool.
func (p *Pool) List(ctx context.Context) (images []string, _ error) {
	names, err := ask[[]string](ctx, p, "rbd", "ls", "--pool", p.cfg.Pool)
	for _, name := range names {
		if image := p.cfg.Pool + "/" + name; checkNames(image) == nil {
			images = append(images, image)
		}
	}
	return images, err
}

// Warning implements virt.Pool.
func (p *Pool) Warning(ctx context.Context) (string, error) {
	type check struct {
		Summary struct{ Message string }
		Muted   bool
	}
	health, err := ask[struct{ Checks map[string]check }](ctx, p, "ceph", "health")
	var messages []string
	for _, name := range slices.Sorted(maps.Keys(health.Checks)) {
		if check := health.Checks[name]; !check.Muted {
			messages = append(messages, check.Summary.Message)
		}
	}
	return strings.Join(messages, "; "), err
}

type imageInfo struct {
	Size   int64
	Parent *struct{ Pool, ID string }
}

func (p *Pool) info(ctx context.Context, name string) (imageInfo, error) {
	if err := checkNames(name); err != nil {
		return imageInfo{}, err
	}
	return ask[imageInfo](ctx, p, "rbd", "info", name)
}

// Size implements virt.Pool.
func (p *Pool) Size(ctx context.Context, name string) (int64, error) {
	info, err := p.info(ctx, name)
	return info.Size, err
}

// features are named because a cluster's defaults may lack some. The lock shuts out a second writer, and the map of
// objects makes copies and deletions skip what was never written.
var features = []string{"--image-feature", "layering,exclusive-lock,object-map,fast-diff,deep-flatten"}

func bytesFlag(size int64) []string { return []string{"--size", strconv.FormatInt(size, 10) + "B"} }

// Create implements virt.Pool.
func (p *Pool) Create(ctx context.Context, image string, size int64) error {
	return p.change(ctx, slices.Concat([]string{"create"}, features, bytesFlag(size)), image)
}

// Clone makes a clone of the second format, whose snapshot needs no protection and may be deleted before it.
func (p *Pool) Clone(ctx context.Context, snapshot, image string) error {
	command := slices.Concat([]string{"clone", "--rbd-default-clone-format=2"}, features)
	if err := p.change(ctx, command, snapshot, image); err != nil {
		return err
	}
	if volumeID, _ := cloud.ParseRBDImage(snapshot); volumeID == "" { // An imported image has no ancestors.
		return nil
	}
	info, err := p.info(ctx, image)
	for depth := 1; err == nil && info.Parent != nil; depth++ {
		if depth > p.maxDepth {
			return p.change(ctx, []string{"flatten"}, image)
		}
		// An ancestor that has been deleted has only its id.
		info, err = ask[imageInfo](ctx, p, "rbd", "info", "--pool", info.Parent.Pool, "--image-id", info.Parent.ID)
	}
	return err
}

// Snapshot implements virt.Pool.
func (p *Pool) Snapshot(ctx context.Context, snapshot string) error {
	err := p.change(ctx, []string{"snap", "create"}, snapshot)
	if fault.Is(err, fault.Conflict) {
		_, err = p.info(ctx, snapshot)
	}
	return err
}

// Grow implements virt.Pool.
func (p *Pool) Grow(ctx context.Context, image string, size int64) error {
	if has, err := p.Size(ctx, image); err != nil || has >= size {
		return err
	}
	return p.change(ctx, append([]string{"resize"}, bytesFlag(size)...), image)
}

// Delete leaves an image that has clones in Ceph's trash, from which it goes with the last of them. It waits up to
// the timeout for an image that is open, since Ceph takes half a minute to notice that a client has died.
func (p *Pool) Delete(ctx context.Context, name string) error {
	if strings.Contains(name, "@") {
		return ignoreMissing(p.change(ctx, []string{"snap", "rm"}, name))
	}
	// An image whose deletion was cut short cannot be opened, but can be removed.
	if err := ignoreMissing(p.change(ctx, []string{"snap", "purge"}, name)); err != nil {
		return err
	}
	for deadline := time.Now().Add(p.cfg.Timeout.Duration); ; {
		err := ignoreMissing(p.change(ctx, []string{"rm", "--rbd-move-parent-to-trash-on-remove=true"}, name))
		if err == nil {
			return p.forgetClients(ctx, name)
		}
		if !fault.Is(err, fault.Conflict) || time.Now().After(deadline) || backoff.Sleep(ctx, busyPoll) != nil {
			return err
		}
	}
}

// InUse implements virt.Pool.
func (p *Pool) InUse(ctx context.Context, image string) (bool, error) {
	watchers, err := p.watchers(ctx, image)
	if err != nil || len(watchers) > 0 {
		return true, err
	}
	clones, err := ask[[]struct{}](ctx, p, "rbd", "children", "--all", image)
	return len(clones) > 0, err
}
