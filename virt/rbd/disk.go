package rbd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"time"

	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/qemuimg"
)

// disk is an open image. It is closed for good once one request has taken longer than the timeout.
type disk struct {
	*qemuimg.Remote
	pool   *Pool
	ctx    context.Context
	cancel context.CancelCauseFunc
}

// Read implements virt.Pool.
func (p *Pool) Read(ctx context.Context, name string) (virt.DiskReader, error) {
	d, err := p.open(ctx, name, false)
	if err != nil {
		return nil, err
	}
	return d, nil
}

// Write implements virt.Pool.
func (p *Pool) Write(ctx context.Context, image string) (virt.DiskWriter, error) {
	d, err := p.open(ctx, image, true)
	if err != nil {
		return nil, err
	}
	return d, nil
}

func (p *Pool) open(ctx context.Context, name string, writable bool) (*disk, error) {
	// rbd says more clearly than QEMU what is wrong.
	if _, err := p.info(ctx, name); err != nil {
		return nil, err
	}
	d := &disk{pool: p}
	d.ctx, d.cancel = context.WithCancelCause(ctx)
	address := fmt.Sprintf("rbd:%s:conf=%s:id=%s:keyring=%s", name, p.cfg.Conf, p.cfg.User, p.cfg.Keyring)
	err := d.request(func() (err error) {
		d.Remote, err = qemuimg.OpenRemote(d.ctx, address, writable)
		return err
	})
	if err != nil {
		d.cancel(nil)
		return nil, err
	}
	return d, nil
}

func (d *disk) request(fn func() error) error {
	defer d.watch().Stop()
	return d.explain(fn())
}

func (d *disk) watch() *time.Timer {
	return time.AfterFunc(d.pool.cfg.Timeout.Duration, func() { d.cancel(d.pool.silent()) })
}

func (d *disk) explain(err error) error {
	switch {
	case err == nil || errors.Is(err, io.EOF) && d.ctx.Err() == nil:
		return err
	case d.ctx.Err() != nil:
		return context.Cause(d.ctx)
	}
	return classify("qemu-nbd", err.Error())
}

func (d *disk) ReadAt(data []byte, offset int64) (n int, err error) {
	err = d.request(func() (err error) {
		n, err = d.Remote.ReadAt(data, offset)
		return err
	})
	return n, err
}

func (d *disk) WriteAt(data []byte, offset int64) (n int, err error) {
	err = d.request(func() (err error) {
		n, err = d.Remote.WriteAt(data, offset)
		return err
	})
	return n, err
}

func (d *disk) Zero(part virt.Extent) error {
	return d.request(func() error { return d.Remote.Zero(part) })
}

// Data does not count the time that its caller takes.
func (d *disk) Data(ctx context.Context) iter.Seq2[virt.Extent, error] {
	return func(yield func(virt.Extent, error) bool) {
		timer := d.watch()
		defer timer.Stop()
		for part, err := range d.Remote.Data(ctx) {
			timer.Stop()
			if !yield(part, d.explain(err)) {
				return
			}
			timer.Reset(d.pool.cfg.Timeout.Duration)
		}
	}
}

func (d *disk) Close() error {
	defer d.cancel(nil)
	return d.request(d.Remote.Close)
}
