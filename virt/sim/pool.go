package sim

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/virt"
)

// Pool stands in for Ceph. Each image and each snapshot is a layer in a directory that all hosts see. A clone is a
// full copy.
type Pool struct{ Dir, PoolName string }

const (
	// blocklistSuffix names the file that has a byte for each time that an image was blocklisted.
	blocklistSuffix = "#blocklistings"
	downFile        = "down"
)

// Path is the layer of an image or a snapshot.
func (p Pool) Path(name string) string { return filepath.Join(p.Dir, name) }

// SetDown makes each call fail, and keeps guests from opening images, until it is called with false.
func (p Pool) SetDown(down bool) error {
	if !down {
		return durable.Remove(p.Path(downFile))
	}
	return cmp.Or(os.MkdirAll(p.Dir, 0o700), os.WriteFile(p.Path(downFile), nil, 0o600))
}

// Images lists every image and snapshot, even while the pool is down.
func (p Pool) Images() (names []string) {
	entries, _ := os.ReadDir(p.Path(p.PoolName)) // An empty pool may have no directory.
	for _, entry := range entries {
		name := p.PoolName + "/" + entry.Name()
		if _, ferrys := cloud.ParseRBDImage(name); ferrys {
			names = append(names, name)
		}
	}
	return names
}

// Blocklistings counts the times that an image's clients were shut out.
func (p Pool) Blocklistings(image string) int { return blocklistings(p.Path(image)) }

func blocklistings(path string) int {
	marks, _ := os.ReadFile(path + blocklistSuffix) // Most images have none.
	return len(marks)
}

func (p Pool) reach(names ...string) error {
	if _, err := os.Stat(p.Path(downFile)); err == nil {
		return fault.New(fault.Refused, "Ceph has not answered")
	}
	for _, name := range names {
		if _, ferrys := cloud.ParseRBDImage(name); !ferrys {
			return fault.New(fault.Invalid, "%q is no image that Ferry has made", name)
		}
	}
	return nil
}

func (p Pool) read(name string) (layer, error) {
	if err := p.reach(name); err != nil {
		return layer{}, err
	}
	l, err := load[layer](p.Path(name))
	if errors.Is(err, fs.ErrNotExist) {
		err = fault.Hide(fault.NotFound, "the data is not in Ceph", err)
	}
	return l, err
}

func (p Pool) add(name string, l layer) error {
	if _, err := p.read(name); !fault.Is(err, fault.NotFound) {
		return cmp.Or(err, error(fault.New(fault.Conflict, "the name is taken in Ceph")))
	}
	return cmp.Or(os.MkdirAll(filepath.Dir(p.Path(name)), 0o700), store(p.Path(name), l))
}

// Name implements virt.Pool.
func (p Pool) Name() string { return p.PoolName }

// List implements virt.Pool.
func (p Pool) List(context.Context) ([]string, error) {
	if err := p.reach(); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(p.Images(), func(name string) bool { return strings.Contains(name, "@") }), nil
}

// Warning implements virt.Pool.
func (p Pool) Warning(context.Context) (string, error) { return "", p.reach() }

// Size implements virt.Pool.
func (p Pool) Size(_ context.Context, name string) (int64, error) {
	l, err := p.read(name)
	return l.Size, err
}

// Create implements virt.Pool.
func (p Pool) Create(_ context.Context, image string, size int64) error {
	return p.add(image, layer{layerHeader{Simulated: true, Size: size}, map[string]string{}})
}

// Clone implements virt.Pool.
func (p Pool) Clone(_ context.Context, snapshot, image string) error {
	l, err := p.read(snapshot)
	if err != nil {
		return err
	}
	return p.add(image, l)
}

// Snapshot implements virt.Pool.
func (p Pool) Snapshot(ctx context.Context, snapshot string) error {
	image, _, _ := strings.Cut(snapshot, "@")
	if err := p.Clone(ctx, image, snapshot); !fault.Is(err, fault.Conflict) {
		return err
	}
	return nil
}

// Grow implements virt.Pool.
func (p Pool) Grow(ctx context.Context, image string, size int64) error {
	if _, err := p.read(image); err != nil {
		return err
	}
	return diskTool{}.Grow(ctx, p.Path(image), size)
}

// Delete implements virt.Pool.
func (p Pool) Delete(_ context.Context, name string) error {
	err := p.reach(name)
	for _, other := range p.Images() {
		if err == nil && strings.HasPrefix(other, name+"@") {
			err = ignoreMissing(os.Remove(p.Path(other)))
		}
	}
	if err != nil {
		return err
	}
	return errors.Join(ignoreMissing(os.Remove(p.Path(name)+blocklistSuffix)), ignoreMissing(os.Remove(p.Path(name))))
}

// InUse is false, since no clone depends on its parent.
func (p Pool) InUse(_ context.Context, image string) (bool, error) { return false, p.reach(image) }

// Read implements virt.Pool.
func (p Pool) Read(ctx context.Context, name string) (virt.DiskReader, error) {
	if _, err := p.read(name); err != nil {
		return nil, err
	}
	return diskTool{}.OpenDisk(ctx, virt.File{Path: p.Path(name)}, "")
}

// Write implements virt.Pool.
func (p Pool) Write(ctx context.Context, image string) (virt.DiskWriter, error) {
	if _, err := p.read(image); err != nil {
		return nil, err
	}
	return diskTool{}.WriteDisk(ctx, virt.File{Path: p.Path(image)})
}

// RecordClients has nothing to do, since Blocklist reaches every simulated client.
func (p Pool) RecordClients(_ context.Context, image string) error { return p.reach(image) }

// Blocklist makes the guests that have the image open lose their writes to it.
func (p Pool) Blocklist(_ context.Context, image string) error {
	if _, err := p.read(image); err != nil {
		return err
	}
	return os.WriteFile(p.Path(image)+blocklistSuffix, make([]byte, p.Blocklistings(image)+1), 0o600)
}
