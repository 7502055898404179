package transfer

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/json"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klauspost/compress/s2"

	"github.com/ferry/ferry/internal/backoff"
)

// incomingFile is the receiver's side of one connection.
type incomingFile struct {
	conn         *tls.Conn
	reader       *bufio.Reader
	stallTimeout time.Duration
}

// sendStatus ignores errors, because a sender that misses a status connects again and gets a new one.
func (r *incomingFile) sendStatus(s status) {
	_ = r.conn.SetWriteDeadline(time.Now().Add(r.stallTimeout))
	_ = json.NewEncoder(r.conn).Encode(s)
}

// refuse marks a failure of this host, which sending again would not cure.
func refuse(err error) error {
	if err == nil {
		return nil
	}
	return &RefusedError{err.Error()}
}

func (r *incomingFile) receive(ctx context.Context, inbox Inbox, file hello) error {
	path, err := inbox.Expect(ctx, file.Name, file.Size, file.Allocated)
	if err != nil {
		return refuse(err)
	}
	if path != "" {
		if err := r.receiveData(ctx, inbox, file, path); err != nil {
			return err
		}
	}
	r.sendStatus(status{Offset: file.Size, Done: true})
	return nil
}

func (r *incomingFile) receiveData(ctx context.Context, inbox Inbox, file hello, path string) error {
	part, err := openPartial(path, file.Size)
	if err != nil {
		return refuse(err)
	}
	defer part.close()
	r.sendStatus(status{Offset: part.offset.Load()})

	var working atomic.Bool
	stopReporting := every(ctx, statusInterval, func() {
		r.sendStatus(status{Offset: part.offset.Load(), Working: working.Load()})
	})
	defer stopReporting()
	stopMarking := every(ctx, statusInterval, part.mark)
	err = r.readChunks(part, file.Size)
	working.Store(err == nil)
	stopMarking()
	if err != nil {
		part.mark()
		return err
	}
	if err := part.finish(); err != nil {
		return refuse(err)
	}
	return refuse(inbox.Accept(ctx, file.Name, path))
}

func (r *incomingFile) readChunks(part *partial, size int64) error {
	plain := make([]byte, min(maxChunk, size))
	var packed []byte
	for part.offset.Load() < size {
		_ = r.conn.SetReadDeadline(time.Now().Add(r.stallTimeout))
		h, err := readChunkHeader(r.reader, part.offset.Load(), size)
		if err != nil {
			return err
		}
		data := plain[:h.Length]
		if h.Packed == 0 {
			_, err = io.ReadFull(r.reader, data)
		} else {
			if packed == nil {
				packed = make([]byte, len(plain))
			}
			err = decompress(r.reader, packed[:h.Packed], data)
		}
		if err != nil {
			return err
		}
		if checksum(h.Offset, data) != h.Checksum {
			return errCorrupt
		}
		if err := part.write(h.Offset, data); err != nil {
			return refuse(err)
		}
	}
	return nil
}

func decompress(r io.Reader, packed, into []byte) error {
	if _, err := io.ReadFull(r, packed); err != nil {
		return err
	}
	n, err := s2.DecodedLen(packed)
	if err != nil || n != len(into) {
		return errCorrupt
	}
	_, err = s2.Decode(into, packed)
	return err
}

// every calls fn at each interval until stop is called. stop waits for a call that is under way.
func every(ctx context.Context, interval time.Duration, fn func()) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var ticking sync.WaitGroup
	ticking.Go(func() {
		for backoff.Sleep(ctx, interval) == nil {
			fn()
		}
	})
	return func() {
		cancel()
		ticking.Wait()
	}
}
