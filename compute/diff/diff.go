// Package diff finds the blocks in which a disk differs from an older copy on another host, by comparing
// digests. It needs no record of the guest's writes, so it costs a move nothing and survives any crash. Not for
// import by other programs.
package diff

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/ferry/ferry/virt"
)

const (
	// Chunks are compared first, and then the blocks of those that differ. A block is one qcow2 cluster.
	chunkSize = 1 << 20
	blockSize = 64 << 10
	// digestSize can be small, because a fresh key keeps a guest from preparing a collision.
	digestSize = 12
	// maxPieces bounds one request, so that each is answered soon.
	maxPieces = 128
)

// Request asks for the digests of pieces of a disk.
type Request struct {
	Key  []byte `json:"key"`
	Size int64  `json:"size"`
	// Steps gives each piece's number as its distance from the one before, which is short to write.
	Steps []int64 `json:"steps"`
}

// Digests answers a request. A piece that cannot be read gets a digest that matches no other.
func Digests(disk virt.LayerReader, request Request) (digests []byte, err error) {
	if request.Size != chunkSize && request.Size != blockSize || len(request.Steps) > maxPieces {
		return nil, fmt.Errorf("%d pieces of %d bytes cannot be compared", len(request.Steps), request.Size)
	}
	var piece int64
	data := make([]byte, request.Size)
	for _, step := range request.Steps {
		piece += step
		gaps, sure, err := disk.ReadAt(data, piece*request.Size)
		if err != nil {
			return nil, err
		} else if !sure {
			_, _ = rand.Read(data)
		}
		mac := hmac.New(sha256.New, request.Key)
		mac.Write(data)
		_ = binary.Write(mac, binary.LittleEndian, gaps)
		digests = append(digests, mac.Sum(nil)[:digestSize]...)
	}
	return digests, nil
}

// Changed returns the parts of disk that differ from the other host's, whose Digests ask gives. It looks only
// at what the layers of disk hold, since a copy that began as the other one still holds all that that does.
// compared is told of the bytes that have been read.
func Changed(
	ctx context.Context, disk virt.LayerReader, ask func(Request) ([]byte, error), compared func(int64),
) ([]virt.Extent, error) {
	parts, key := disk.Extents(), []byte(rand.Text())
	for _, size := range []int64{chunkSize, blockSize} {
		pieces := piecesOf(parts, size)
		if size == blockSize { // The rest of a changed chunk lies in the base on both hosts.
			held := piecesOf(disk.Extents(), size)
			pieces = slices.DeleteFunc(pieces, func(piece int64) bool {
				_, found := slices.BinarySearch(held, piece)
				return !found
			})
		}
		parts = nil
		for batch := range slices.Chunk(pieces, maxPieces) {
			differing, err := compare(disk, ask, Request{Key: key, Size: size}, batch)
			if err := errors.Join(err, ctx.Err()); err != nil {
				return nil, err
			}
			for _, piece := range differing {
				parts = extend(parts, virt.Extent{Offset: piece * size, Length: size})
			}
			compared(int64(len(batch)) * size)
		}
	}
	return parts, nil
}

func compare(
	disk virt.LayerReader, ask func(Request) ([]byte, error), request Request, pieces []int64,
) (differing []int64, err error) {
	var last int64
	for _, piece := range pieces {
		request.Steps, last = append(request.Steps, piece-last), piece
	}
	var theirs []byte
	var asking errgroup.Group
	asking.Go(func() (err error) {
		theirs, err = ask(request)
		return err
	})
	ours, err := Digests(disk, request)
	if err := errors.Join(err, asking.Wait()); err != nil {
		return nil, err
	} else if len(theirs) != len(ours) {
		return nil, fmt.Errorf("the other host sent %d bytes of digests for %d pieces", len(theirs), len(pieces))
	}
	for i, piece := range pieces {
		if at := i * digestSize; !bytes.Equal(ours[at:at+digestSize], theirs[at:at+digestSize]) {
			differing = append(differing, piece)
		}
	}
	return differing, nil
}

// piecesOf numbers the pieces of a size that the parts touch.
func piecesOf(parts []virt.Extent, size int64) (pieces []int64) {
	for _, part := range parts {
		for piece := part.Offset / size; piece*size < part.Offset+part.Length; piece++ {
			pieces = append(pieces, piece)
		}
	}
	return slices.Compact(pieces)
}

func extend(parts []virt.Extent, next virt.Extent) []virt.Extent {
	if n := len(parts) - 1; n >= 0 && parts[n].Offset+parts[n].Length == next.Offset {
		parts[n].Length += next.Length
		return parts
	}
	return append(parts, next)
}
