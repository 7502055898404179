package qemuimg

import (
	"context"
	"errors"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/nbd"
)

// Remote is a raw disk that QEMU reaches over the network. It is both a virt.DiskReader and a virt.DiskWriter.
type Remote struct {
	nbd.Reader
	server   *server
	writable bool
	// stopKilling keeps the end of the context from killing the server.
	stopKilling func() bool
}

// OpenRemote opens a disk by QEMU's name for it, until ctx ends. qemu-nbd is then killed, since a request to storage
// that does not answer would keep it from ever exiting.
func OpenRemote(ctx context.Context, name string, writable bool) (_ *Remote, err error) {
	options := []string{"--read-only"}
	if writable {
		options = []string{"--cache=writeback", "--discard=unmap"}
	}
	r := &Remote{writable: writable}
	file := virt.File{Path: name, Format: cloud.Raw}
	r.server, err = serveUntil(ctx, file, options, 0, func(socket string) (err error) {
		r.Reader, err = nbd.OpenReader(ctx, socket, "", nbd.Address{})
		return err
	})
	if err != nil {
		return nil, err
	}
	r.stopKilling = context.AfterFunc(ctx, func() { _ = r.server.child.Stop(0) })
	return r, nil
}

// Close returns once all that was written is stored.
func (r *Remote) Close() (err error) {
	defer r.stopKilling()
	if r.writable {
		err = r.Flush()
	}
	return errors.Join(err, r.Reader.Close(), r.server.stop())
}
