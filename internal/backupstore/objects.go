package backupstore

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"syscall"
	"time"

	"github.com/ferry/ferry/internal/fault"
)

// maxListing bounds the entries of one folder, and so the number of backups in a store.
const maxListing = 1 << 20

var errLongListing = fmt.Errorf("a folder has more than %d entries", maxListing)

// backend holds objects under keys with slashes. Its errors are fs.ErrNotExist, fs.ErrPermission and
// syscall.ENOSPC where those apply.
type backend interface {
	// create makes the place in which the objects are kept.
	create(ctx context.Context) error
	// put replaces an object atomically. It survives a power cut once its folder has been flushed, and a pack
	// only once it has been flushed itself. To do that for each pack as it is put would double the time.
	put(ctx context.Context, key string, data []byte) error
	// flush takes a folder or a pack.
	flush(ctx context.Context, key string) error
	// get returns an object's first bytes, up to limit. It uses spare if that is large enough.
	get(ctx context.Context, key string, limit int, spare []byte) ([]byte, error)
	// list returns the objects and folders in a folder, and nothing if there is no such folder.
	list(ctx context.Context, folder string) ([]entry, error)
	// remove deletes an object that may be gone already.
	remove(ctx context.Context, key string) error
}

type entry struct {
	name     string
	size     int64
	modified time.Time
}

// sized returns n bytes, from spare if it has them.
func sized(spare []byte, n int) []byte {
	if cap(spare) < n {
		return make([]byte, n)
	}
	return spare[:n]
}

// request makes one call to the backend, and classifies its error. It stops waiting after backup.timeout, since
// nothing interrupts a call to a hung file server. So after an error the call may still use its buffers.
func (c *session) request(ctx context.Context, call func(context.Context) error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	limited, cancel := context.WithTimeout(ctx, c.cfg.Timeout.Duration)
	defer cancel()
	ended := make(chan error, 1)
	go func() { ended <- call(limited) }()
	var err error
	select {
	case err = <-ended:
	case <-limited.Done():
		select {
		case err = <-ended:
		case <-time.After(time.Second):
			err = limited.Err()
		}
	}
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case limited.Err() != nil:
		return fault.Hide(fault.Refused, fmt.Sprintf("the backup store did not answer within %s", c.cfg.Timeout), err)
	case errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT):
		return fault.Hide(fault.NoSpace, "the backup store is full", err)
	case errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS):
		return fault.Hide(fault.Refused, "the backup store denies access", err)
	}
	return fault.Hide(fault.Refused, "the backup store cannot be reached", err)
}

func (c *session) putRaw(ctx context.Context, key string, data []byte) error {
	return c.request(ctx, func(ctx context.Context) error { return c.backend.put(ctx, key, data) })
}

// getRaw returns fs.ErrNotExist itself for a missing object.
func (c *session) getRaw(ctx context.Context, key string, limit int, spare []byte) ([]byte, error) {
	var data []byte
	var missing bool
	err := c.request(ctx, func(ctx context.Context) (err error) {
		data, err = c.backend.get(ctx, key, limit, spare)
		if missing = errors.Is(err, fs.ErrNotExist); missing {
			return nil
		}
		return err
	})
	if err != nil {
		return nil, err
	} else if missing {
		return nil, fs.ErrNotExist
	}
	return data, nil
}

func (c *session) list(ctx context.Context, folder string) ([]entry, error) {
	var entries []entry
	err := c.request(ctx, func(ctx context.Context) (err error) {
		entries, err = c.backend.list(ctx, folder)
		return err
	})
	if err != nil {
		return nil, err
	}
	return entries, nil
}

func (c *session) remove(ctx context.Context, key string) error {
	return c.request(ctx, func(ctx context.Context) error { return c.backend.remove(ctx, key) })
}

func (c *session) flush(ctx context.Context, folder string) error {
	return c.request(ctx, func(ctx context.Context) error { return c.backend.flush(ctx, folder) })
}

// put stores an object, encrypted if there is a key, and returns the size that it has in the store. data is the
// start of b.plain, which put may overwrite, or b is nil.
func (c *session) put(ctx context.Context, key string, data []byte, b *buffers) (size int64, err error) {
	if c.key != nil {
		if data, err = c.key.encrypt(b.stored(), data); err != nil {
			return 0, err
		}
	}
	return int64(len(data)), c.putRaw(ctx, key, data)
}

// get returns a whole object of at most limit bytes. b may be nil. An object that is missing or cannot be
// decrypted is a badPiece.
func (c *session) get(ctx context.Context, key string, limit int, b *buffers) ([]byte, error) {
	data, err := c.getStart(ctx, key, limit+1, b)
	if len(data) > limit {
		return nil, badPiece{key, "is too large"}
	}
	return data, err
}

// getStart is get for an object's first bytes.
func (c *session) getStart(ctx context.Context, key string, limit int, b *buffers) (data []byte, err error) {
	if c.key == nil {
		data, err = c.getRaw(ctx, key, limit, b.stored())
	} else if data, err = c.getRaw(ctx, key, encryptedLimit(limit), b.stored()); err == nil {
		if data, err = c.key.decrypt(data, limit); err != nil {
			return nil, corrupt(key)
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, badPiece{key, isMissing}
	}
	return data, err
}
