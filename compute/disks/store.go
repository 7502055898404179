// Package disks owns a host's instance directories and base images: it makes, finds and deletes the files of
// copies, and reserves space for them. It never calls the hypervisor. Not for import by other programs.
package disks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/internal/backupstore"
	"github.com/ferry/ferry/internal/certs"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/bases"
	"github.com/ferry/ferry/virt/layers"
	"github.com/ferry/ferry/virt/space"
)

// Store has the files of one host.
type Store struct {
	// Instances is the directory that holds the instance directories.
	Instances string
	// MayBeShared is whether other hosts may see that directory, and so take a server's disks over.
	MayBeShared bool
	Bases       *bases.Cache
	Tool        virt.DiskTool
	Backups     *backupstore.Store

	journal   *journal.Journal
	space     space.Reservations
	images    imageSource
	unusedAge time.Duration
	log       *slog.Logger
}

// Open returns a host's store, and makes its directories if they are missing.
func Open(
	cfg config.Config, statePath string, tool virt.DiskTool, j *journal.Journal, log *slog.Logger,
) (*Store, error) {
	instances, err := RealDir(cmp.Or(cfg.Compute.InstancesPath, filepath.Join(statePath, "instances")))
	if err != nil {
		return nil, err
	}
	transport, err := certs.Transport(cfg.Images.CAFile)
	if err != nil {
		return nil, fmt.Errorf("images.cafile: %w", err)
	}
	s := &Store{
		Instances:   instances,
		MayBeShared: cfg.Compute.InstancesPath != "" || !space.IsLocal(instances),
		Tool:        tool,
		Backups:     backupstore.Open(cfg.Backup),
		journal:     j,
		images:      imageSource{cfg.Images.URL, &http.Client{Transport: transport}, cfg.Transfer.StallTimeout.Duration},
		unusedAge:   cfg.Compute.UnusedBaseAge.Duration,
		log:         log,
	}
	s.space.Dirs = []string{instances, filepath.Join(statePath, "bases")}
	s.Bases, err = bases.Open(filepath.Join(statePath, "bases"))
	return s, err
}

// RealDir makes a directory and returns its path without symbolic links, which is how libvirt and QEMU name
// files.
func RealDir(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err == nil {
		err = os.MkdirAll(path, 0o711)
	}
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

// Files are one server's files on the host.
type Files struct {
	store   *Store
	journal *journal.Entry
}

// Of returns a server's files.
func (s *Store) Of(serverID string) Files { return Files{s, s.journal.Entry(serverID)} }

// Dir is a copy's instance directory.
func (f Files) Dir(c journal.Copy) layers.Dir {
	dir := layers.Dir{
		Path: filepath.Join(f.store.Instances, c.Dir), Base: c.Adopted.Base, Adopted: c.Adopted.Disks, Tool: f.store.Tool,
	}
	if hasCachedBase(c) {
		dir.Base = f.store.Bases.File(c.Machine.Base)
	}
	return dir
}

// hasCachedBase is false for a server with no base, and for an adopted server whose base is outside the
// cache.
func hasCachedBase(c journal.Copy) bool {
	return c.Machine.Base.SHA256 != "" && c.Adopted.Base.Path == ""
}

// VerifyBase fails unless the copy's base image has the digest that it should.
func (f Files) VerifyBase(ctx context.Context, c journal.Copy) error {
	if hasCachedBase(c) {
		return f.store.Bases.Verify(ctx, c.Machine.Base)
	} else if path := c.Adopted.Base.Path; path != "" {
		return f.store.Bases.VerifyOutside(ctx, c.Machine.Base, path)
	}
	return nil
}

// IncomingBase is the path at which a base image from another host is kept until all of it has arrived.
func (f Files) IncomingBase(c journal.Copy) string {
	return f.store.Bases.Incoming(c.Machine.Base, c.Dir)
}

// Exists reports whether a file exists. It also returns true if that cannot be found out, so that a file is
// never made again by mistake.
func Exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}
