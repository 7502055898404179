package disks

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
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
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt"
)

// uploadTries is high enough for an upload to survive a restart of the API.
const uploadTries = 8

// UploadImage sends a file to the image API, and returns its digest. It adds the bytes sent to the progress.
func (s *Store) UploadImage(
	ctx context.Context, args wire.UploadImageArgs, file virt.File, progress *tasks.Progress,
) (digest string, err error) {
	content, err := os.Open(file.Path)
	if err != nil {
		return "", err
	}
	defer func() { _ = content.Close() }()
	info, err := content.Stat()
	if err != nil {
		return "", err
	}
	return s.UploadContent(ctx, args, file.Format, io.NewSectionReader(content, 0, info.Size()), progress)
}

// UploadContent is UploadImage for bytes that need not be a file.
func (s *Store) UploadContent(
	ctx context.Context, args wire.UploadImageArgs, format cloud.DiskFormat, content *io.SectionReader,
	progress *tasks.Progress,
) (digest string, err error) {
	address, err := url.JoinPath(s.images.url, "v2/images", args.ImageID, "saved", string(format))
	if err != nil {
		return "", err
	}
	before := progress.Done.Load()
	progress.Total.Store(before + content.Size())
	delay := backoff.Delay{Min: 250 * time.Millisecond, Max: 2 * time.Second}
	for try := 1; ; try++ {
		progress.Done.Store(before)
		digest, err = s.images.upload(ctx, address, args.Grant, io.NewSectionReader(content, 0, content.Size()), progress)
		if _, refused := errors.AsType[*fault.Error](err); err == nil || refused {
			return digest, err
		}
		if try == uploadTries || delay.Wait(ctx) != nil {
			return "", fmt.Errorf("upload image %s: %w", args.ImageID, err)
		}
	}
}

// finalRefusals are the answers that another try would not change.
var finalRefusals = map[int]fault.Kind{
	http.StatusBadRequest:            fault.Invalid,
	http.StatusNotFound:              fault.NotFound,
	http.StatusRequestEntityTooLarge: fault.TooLarge,
}

// upload makes one try. Its error is a fault only if the API has refused the file.
func (s imageSource) upload(
	ctx context.Context, address, grant string, content *io.SectionReader, progress *tasks.Progress,
) (digest string, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stalled := time.AfterFunc(s.stallTimeout, func() { cancel(fmt.Errorf("no progress for %s", s.stallTimeout)) })
	defer stalled.Stop()
	hash, sent := sha256.New(), int64(0)
	count := onWrite(func(bytes int64) {
		progress.Done.Add(bytes)
		stalled.Reset(s.stallTimeout)
		// The API may take long to flush a large file. The conductor's limit on a stall covers that.
		if sent += bytes; sent == content.Size() {
			stalled.Stop()
		}
	})
	request, err := http.NewRequestWithContext(ctx, http.MethodPut, address,
		io.TeeReader(content, io.MultiWriter(hash, count)))
	if err != nil {
		return "", err
	}
	request.Close, request.ContentLength = true, content.Size()
	request.Header.Set(wire.GrantHeader, grant)
	request.Header.Set("Content-Type", "application/octet-stream")
	// A file that is over a limit is then refused before it is sent.
	request.Header.Set("Expect", "100-continue")
	response, err := s.client.Do(request)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode == http.StatusNoContent {
		return hex.EncodeToString(hash.Sum(nil)), nil
	}
	reason := reasonOf(response)
	if kind, final := finalRefusals[response.StatusCode]; final {
		return "", fault.New(kind, "the image API refused the file (%s): %s", response.Status, reason)
	}
	return "", fmt.Errorf("%s answered %s: %s", address, response.Status, reason)
}

// onWrite is a writer that only reports how much it is given.
type onWrite func(bytes int64)

func (report onWrite) Write(data []byte) (int, error) {
	report(int64(len(data)))
	return len(data), nil
}

func reasonOf(response *http.Response) string {
	var refusal struct{ Error struct{ Message string } }
	_ = json.NewDecoder(io.LimitReader(response.Body, 4096)).Decode(&refusal) // A proxy's page has no message.
	return cmp.Or(refusal.Error.Message, "no reason was given")
}
