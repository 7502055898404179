package transfer

import (
	"time"

	"github.com/klauspost/compress/s2"
)

// maxSkip is the most chunks that are sent uncompressed between two trials of compression.
const maxSkip = 32

// compressor compresses chunks for as long as that saves more time on the link than it costs. On a fast link,
// or with data that does not shrink, it tries less and less often.
type compressor struct {
	// linkTime and linkBytes are decaying sums of the seconds spent sending and of the bytes sent.
	linkTime, linkBytes float64
	// skip is how many chunks to send uncompressed after the latest trial. skipLeft counts them down.
	skip, skipLeft int
	buffer         []byte
}

// compress returns the compressed data, or nil if the data should be sent as it is.
func (c *compressor) compress(data []byte) []byte {
	if len(data) == 0 || c.linkBytes == 0 {
		return nil
	}
	if c.skipLeft > 0 {
		c.skipLeft--
		return nil
	}
	if c.buffer == nil {
		c.buffer = make([]byte, s2.MaxEncodedLen(maxChunk))
	}
	began := time.Now()
	packed := s2.Encode(c.buffer, data)
	saved := float64(len(data)-len(packed)) * c.linkTime / c.linkBytes
	if saved > time.Since(began).Seconds() {
		c.skip = 0
	} else {
		c.skip = min(2*c.skip+1, maxSkip)
		c.skipLeft = c.skip
	}
	if len(packed) >= len(data) {
		return nil
	}
	return packed
}

// sent records how long the link took for n bytes.
func (c *compressor) sent(n int, took time.Duration) {
	const decay = 0.9
	c.linkTime = c.linkTime*decay + took.Seconds()
	c.linkBytes = c.linkBytes*decay + float64(n)
}
