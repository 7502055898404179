package protocol

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
)

// These are the size limits of frames. Anybody may send a greeting, so its limit is small.
const (
	MaxGreeting = 4 << 10
	MaxFrame    = 8 << 20
)

// largeFrame is the size above which a process reads only a few frames at a time.
const largeFrame = 64 << 10

// Write sends a message as its length and its JSON.
func Write[T any](w io.Writer, message T) error {
	encoded, err := json.Marshal(message)
	if err != nil {
		return err
	}
	// A small frame is one write, and a large one is not copied.
	head := min(len(encoded), largeFrame)
	frame := binary.BigEndian.AppendUint32(make([]byte, 0, 4+head), uint32(len(encoded)))
	_, err = w.Write(append(frame, encoded[:head]...))
	if err == nil && head < len(encoded) {
		_, err = w.Write(encoded[head:])
	}
	return err
}

// Read takes exactly one message from r.
func Read[T any](r io.Reader, limit uint32) (message T, err error) {
	var size uint32
	if err := binary.Read(r, binary.BigEndian, &size); err != nil {
		return message, err
	}
	if size > limit {
		return message, fmt.Errorf("a message of %d bytes is over the limit of %d", size, limit)
	}
	// The buffer grows with the bytes that arrive, so a false length cannot use up memory.
	encoded, err := io.ReadAll(io.LimitReader(r, int64(size)))
	if err != nil {
		return message, err
	}
	if len(encoded) < int(size) {
		return message, io.ErrUnexpectedEOF
	}
	err = json.Unmarshal(encoded, &message)
	return message, err
}
