package qemuimg

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/internal/process"
	"github.com/ferry/ferry/internal/qcow2"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/nbd"
)

const (
	servePoll = 2 * time.Millisecond
	// stopGrace lets qemu-nbd write out its tables and bitmaps.
	stopGrace = time.Minute
)

// server is a qemu-nbd. Its socket lies in a directory that only this account can enter.
type server struct {
	child  *process.Child
	socket string
}

// serve starts qemu-nbd, and calls connect until that finds it listening.
func serve(ctx context.Context, file virt.File, options []string, connect func(socket string) error) (*server, error) {
	return serveUntil(ctx, file, options, stopGrace, connect)
}

// serveUntil gives a qemu-nbd that it cannot connect to grace to exit.
func serveUntil(
	ctx context.Context, file virt.File, options []string, grace time.Duration, connect func(socket string) error,
) (*server, error) {
	program, err := process.Find("qemu-nbd")
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "ferry-nbd-")
	if err != nil {
		return nil, err
	}
	s := &server{socket: filepath.Join(dir, "s")}
	cmd := exec.Command(program, append(options,
		"--persistent", "--shared=0", "--socket="+s.socket, "--format="+string(file.Format), file.Path)...)
	var complaint strings.Builder
	cmd.Stderr = &complaint
	// Direct I/O is faster from huge pages, since it then needs fewer segments.
	cmd.Env = append(os.Environ(), "GLIBC_TUNABLES=glibc.malloc.hugetlb=1")
	s.child, err = process.Start(cmd)
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	for {
		err := connect(s.socket)
		if err == nil {
			return s, nil
		}
		starting := errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED)
		select {
		case <-s.child.Done():
		case <-ctx.Done():
		case <-time.After(servePoll):
			if starting {
				continue
			}
		}
		_ = s.child.Stop(grace)
		_ = s.stop() // Its complaint says more.
		return nil, fmt.Errorf("qemu-nbd: %s: %w", strings.TrimSpace(complaint.String()), err)
	}
}

func (s *server) stop() error {
	return errors.Join(s.child.Stop(stopGrace), os.RemoveAll(filepath.Dir(s.socket)))
}

type diskReader struct {
	nbd.Reader
	server *server
}

// OpenDisk implements virt.DiskTool.
func (Tool) OpenDisk(ctx context.Context, file virt.File, since string) (_ virt.DiskReader, err error) {
	options, bitmap := []string{"--read-only"}, qcow2.OwnBitmap+since
	whole, _, _ := bitmapsOf(file)
	tracked := slices.Contains(whole, bitmap)
	if tracked {
		options = append(options, "--bitmap="+bitmap)
	}
	var r diskReader
	r.server, err = serve(ctx, file, options, func(socket string) (err error) {
		var changes nbd.Address
		if tracked {
			changes = nbd.Address{Socket: socket, Context: nbd.Bitmap(bitmap)}
		}
		r.Reader, err = nbd.OpenReader(ctx, socket, "", changes)
		return err
	})
	if err != nil {
		return nil, err
	}
	return r, nil
}

func (r diskReader) Close() error { return errors.Join(r.Reader.Close(), r.server.stop()) }

type diskWriter struct {
	*nbd.Client
	server *server
	path   string
}

// WriteDisk implements virt.DiskTool.
func (Tool) WriteDisk(ctx context.Context, file virt.File) (_ virt.DiskWriter, err error) {
	// Going past the page cache takes a third of the CPU, and leaves no large flush for the end.
	w, cache := diskWriter{path: file.Path}, "--cache=writeback"
	if direct, err := os.OpenFile(file.Path, os.O_RDONLY|syscall.O_DIRECT, 0); err == nil && direct.Close() == nil {
		cache = "--cache=none"
	}
	w.server, err = serve(ctx, file, []string{cache, "--discard=unmap"}, func(socket string) (err error) {
		w.Client, err = nbd.Dial(ctx, nbd.Address{Socket: socket, Context: nbd.Allocation})
		return err
	})
	if err != nil {
		return nil, err
	}
	return w, nil
}

func (w diskWriter) Close() error {
	return errors.Join(w.Flush(), w.Client.Close(), w.server.stop(), durable.Sync(w.path))
}
