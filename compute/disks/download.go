package disks

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"time"

	"github.com/ferry/ferry/compute/tasks"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt/bases"
	"github.com/ferry/ferry/virt/space"
)

// downloadTries is high enough for a download to survive a restart of the API.
const downloadTries = 5

var errImageGone = errors.New("the image is no longer in the catalogue")

// imageSource is the image API.
type imageSource struct {
	url          string
	client       *http.Client
	stallTimeout time.Duration
}

// FetchBase downloads the copy's base image, unless this host already has all of it.
func (s *Store) FetchBase(ctx context.Context, args wire.NewCopy, progress *tasks.Progress) error {
	base := args.Machine.Base
	if base.SHA256 == "" { // An adopted disk may have no base.
		return nil
	}
	return s.fetch(ctx, s.Bases, base, args.Download, progress)
}

func (s *Store) fetch(
	ctx context.Context, cache *bases.Cache, base cloud.Base, from *wire.Download, progress *tasks.Progress,
) error {
	return cache.Fetch(ctx, base, func(into *os.File) error {
		if from == nil {
			return errImageGone
		}
		if err := s.Reserve(ctx, into.Name(), base.Size); err != nil {
			return err
		}
		defer func() { _ = space.Release(into.Name()) }()
		progress.Total.Store(base.Size)
		progress.Done.Store(0)
		delay := backoff.Delay{Min: 250 * time.Millisecond, Max: 2 * time.Second}
		for try := 1; ; try++ {
			err := s.images.download(ctx, *from, into, base.Size, progress)
			if err == nil {
				return into.Truncate(base.Size)
			}
			if errors.Is(err, errImageGone) || try == downloadTries || delay.Wait(ctx) != nil {
				return fmt.Errorf("download image %s: %w", from.ImageID, err)
			}
		}
	})
}

// download continues from progress.Done, and leaves holes where the image has zeros.
func (s imageSource) download(
	ctx context.Context, image wire.Download, into *os.File, size int64, progress *tasks.Progress,
) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stall := s.stallTimeout
	stalled := time.AfterFunc(stall, func() { cancel(fmt.Errorf("no progress for %s", stall)) })
	defer stalled.Stop()

	body, err := s.open(ctx, image, progress.Done.Load())
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	buffer, zeros := make([]byte, 256<<10), make([]byte, 256<<10)
	for offset := progress.Done.Load(); offset < size; offset = progress.Done.Load() {
		block := buffer[:min(int64(len(buffer)), size-offset)]
		if _, err := io.ReadFull(body, block); err != nil {
			return err
		}
		if !bytes.Equal(block, zeros[:len(block)]) {
			if _, err := into.WriteAt(block, offset); err != nil {
				return err
			}
		}
		progress.Done.Add(int64(len(block)))
		stalled.Reset(stall)
	}
	return nil
}

func (s imageSource) open(ctx context.Context, image wire.Download, offset int64) (io.ReadCloser, error) {
	address, err := url.JoinPath(s.url, "v2/images", image.ImageID, "file")
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	request.Close = true
	request.Header.Set(wire.GrantHeader, image.Grant)
	request.Header.Set("Range", fmt.Sprintf("bytes=%d-", offset))
	response, err := s.client.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode == http.StatusPartialContent || response.StatusCode == http.StatusOK && offset == 0 {
		return response.Body, nil
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode == http.StatusNotFound {
		return nil, errImageGone
	}
	return nil, fmt.Errorf("%s answered %s: %s", address, response.Status, reasonOf(response))
}
