// Package nbd is a client for the disks that QEMU and qemu-nbd serve on Unix sockets. The protocol is that of
// doc/proto.md in the NBD project. Not for import by other programs.
package nbd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"

	"github.com/ferry/ferry/virt"
)

const (
	// maxConnections is how many requests may be under way at once.
	maxConnections = 4
	// maxPayload and maxSpan bound a request with data, and one without.
	maxPayload = 16 << 20
	maxSpan    = 1 << 30

	// Allocation is the metadata context that says which parts read as zeros.
	Allocation = "base:allocation"
	flagZero   = 1 << 1
	flagDirty  = 1 << 0
)

// Bitmap is the metadata context of one of QEMU's dirty bitmaps.
func Bitmap(name string) string { return "qemu:dirty-bitmap:" + name }

// Address names an export, and the metadata context that is to be read from it.
type Address struct{ Socket, Export, Context string }

// Client is safe for concurrent use. Its requests fail once the context that it was dialled with has ended.
type Client struct {
	ctx     context.Context
	cancel  context.CancelFunc
	address Address
	size    int64
	// pool has a slot for each connection, which is nil until one is needed.
	pool chan *conn
}

// Dial connects to an export.
func Dial(ctx context.Context, address Address) (*Client, error) {
	c := &Client{address: address, pool: make(chan *conn, maxConnections)}
	c.ctx, c.cancel = context.WithCancel(ctx)
	first, err := dial(c.ctx, address)
	if err != nil {
		c.cancel()
		return nil, err
	}
	c.size = first.size
	c.pool <- first
	for range maxConnections - 1 {
		c.pool <- nil
	}
	return c, nil
}

// Size is the disk's size in bytes.
func (c *Client) Size() int64 { return c.size }

// Close ends all connections.
func (c *Client) Close() error {
	c.cancel()
	return nil
}

func (c *Client) do(r *request) (err error) {
	link := <-c.pool
	defer func() { c.pool <- link }()
	if link == nil {
		link, err = dial(c.ctx, c.address)
	}
	if err == nil {
		err = link.do(r)
	}
	if err == nil {
		return nil
	}
	if link != nil { // The rest of a reply may still be on it.
		_ = link.Close()
		link = nil
	}
	return errors.Join(context.Cause(c.ctx), fmt.Errorf("the disk at offset %d: %w", r.offset, err))
}

// ReadAt implements io.ReaderAt.
func (c *Client) ReadAt(data []byte, offset int64) (int, error) {
	inside := data[:max(min(int64(len(data)), c.size-offset), 0)]
	n, err := c.transfer(commandRead, inside, offset)
	if err == nil && n < len(data) {
		err = io.EOF
	}
	return n, err
}

// WriteAt implements io.WriterAt.
func (c *Client) WriteAt(data []byte, offset int64) (int, error) {
	return c.transfer(commandWrite, data, offset)
}

func (c *Client) transfer(command uint16, data []byte, offset int64) (n int, err error) {
	for part := range slices.Chunk(data, maxPayload) {
		err := c.do(&request{command: command, offset: offset + int64(n), length: int64(len(part)), data: part})
		if err != nil {
			return n, err
		}
		n += len(part)
	}
	return n, nil
}

// Zero makes a part read as zeros.
func (c *Client) Zero(part virt.Extent) error {
	for at, end := part.Offset, part.Offset+part.Length; at < end; at += maxSpan {
		if err := c.do(&request{command: commandZero, offset: at, length: min(maxSpan, end-at)}); err != nil {
			return err
		}
	}
	return nil
}

// Flush returns once all that was written is on disk.
func (c *Client) Flush() error { return c.do(&request{command: commandFlush}) }

// Extents yields the parts that hold data if the client's context is Allocation, and otherwise those that its
// bitmap marks.
func (c *Client) Extents(ctx context.Context) iter.Seq2[virt.Extent, error] {
	wanted := func(flags uint32) bool { return flags&flagDirty != 0 }
	if c.address.Context == Allocation {
		wanted = func(flags uint32) bool { return flags&flagZero == 0 }
	}
	return func(yield func(virt.Extent, error) bool) {
		for at := int64(0); at < c.size; {
			r := &request{command: commandStatus, offset: at, length: min(maxSpan, c.size-at)}
			err := cmp.Or(ctx.Err(), c.do(r))
			if err == nil && (len(r.runs) == 0 || r.runs[0].Length == 0) {
				err = errors.New("the server has described no part of the disk")
			}
			if err != nil {
				yield(virt.Extent{}, err)
				return
			}
			for _, run := range r.runs {
				part := virt.Extent{Offset: at, Length: min(int64(run.Length), c.size-at)}
				at += part.Length
				if part.Length > 0 && wanted(run.Flags) && !yield(part, nil) {
					return
				}
			}
		}
	}
}

// Reader is a virt.DiskReader.
type Reader struct {
	*Client
	changes *Client
}

// OpenReader connects to a disk. changes names its dirty bitmap, or is the zero Address if it has none.
func OpenReader(ctx context.Context, socket, export string, changes Address) (r Reader, err error) {
	r.Client, err = Dial(ctx, Address{socket, export, Allocation})
	if err != nil || changes == (Address{}) {
		return r, err
	}
	r.changes, err = Dial(r.ctx, changes)
	if err != nil {
		r.cancel()
	}
	return r, err
}

// Data implements virt.DiskReader.
func (r Reader) Data(ctx context.Context) iter.Seq2[virt.Extent, error] { return r.Extents(ctx) }

// Changed implements virt.DiskReader.
func (r Reader) Changed(ctx context.Context) iter.Seq2[virt.Extent, error] {
	if r.changes == nil {
		return nil
	}
	return r.changes.Extents(ctx)
}
