// Package transfer copies files from one agent to another over TLS. The sender recognises the
// receiver by its key's fingerprint and is admitted by a ticket, so hosts need no standing trust.
// Not for import by other programs.
//
// A connection carries one file after another. For each the sender writes a hello line, the receiver answers
// with a status line that says where to start, and the sender writes chunks in rising order, the last of them
// ending at the file's size. The receiver sends a status each second, and one when it is done.
//
// A live migration uses the same port for streams, which carry messages or QEMU's own bytes both ways.
package transfer

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"time"
)

// protocol is negotiated in the TLS handshake, so a later version can be offered beside it.
const protocol = "ferry-transfer/1"

const (
	maxChunk       = 1 << 20
	statusInterval = time.Second
)

type hello struct {
	Ticket string `json:"ticket"`
	Name   string `json:"name"`
	Size   int64  `json:"size"`
	// Allocated is the disk space that the file takes. A sender of an earlier release leaves it out.
	Allocated int64 `json:"allocated,omitempty"`
	// Stream, in place of a file's name and size, turns the connection into a Stream.
	Stream string `json:"stream,omitempty"`
}

type status struct {
	// Offset is the end of the last good chunk.
	Offset int64 `json:"offset"`
	// Working means that the file has arrived, and is being flushed and put in place.
	Working bool `json:"working,omitempty"`
	Done    bool `json:"done,omitempty"`
	// Refusal is final: trying again would not help.
	Refusal string `json:"refusal,omitempty"`
}

// RefusedError means that the destination will not take the file, or has stopped answering.
type RefusedError struct{ Reason string }

func (e *RefusedError) Error() string { return e.Reason }

// readLine reads one line of JSON. The reader's buffer bounds its length.
func readLine[T any](r *bufio.Reader) (T, error) {
	var value T
	line, err := r.ReadSlice('\n')
	if err == nil {
		err = json.Unmarshal(line, &value)
	}
	return value, err
}

// chunkHeader precedes a chunk's bytes. What lies between two chunks is zeros.
type chunkHeader struct {
	Offset int64
	// Length is the size of the data. Packed is its compressed size, or 0 if it is not compressed.
	Length, Packed uint32
	Checksum       uint32
}

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	errCorrupt = errors.New("a chunk failed its checksum")
)

// checksum covers the offset too, so that good data cannot land in the wrong place.
func checksum(offset int64, data []byte) uint32 {
	return crc32.Update(crc32.Checksum(binary.BigEndian.AppendUint64(nil, uint64(offset)), castagnoli), castagnoli, data)
}

func readChunkHeader(r io.Reader, from, size int64) (chunkHeader, error) {
	var h chunkHeader
	if err := binary.Read(r, binary.BigEndian, &h); err != nil {
		return h, err
	}
	if h.Offset < from || h.Length > maxChunk || h.Packed > h.Length || h.Offset > size-int64(h.Length) {
		return h, fmt.Errorf("a chunk of %d bytes at %d does not belong between %d and %d", h.Length, h.Offset, from, size)
	}
	return h, nil
}
