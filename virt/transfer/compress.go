package transfer

import (
	"time"

	"github.com/klauspost/compress/s2"
)

// maxRest is the most chunks that go by between two trials of compression.
const maxRest = 32

// compressor packs chunks for as long as that saves more time on the link than it costs. On a fast
// link, or with data that does not shrink, it tries ever more rarely.
type compressor struct {
	// linkTime and linkBytes are decaying sums of what sending has taken.
	linkTime, linkBytes float64
	rest, resting       int
	buffer              []byte
}

// pack returns data compressed, or nil if it is to go as it is.
func (c *compressor) pack(data []byte) []byte {
	if len(data) == 0 || c.linkBytes == 0 {
		return nil
	}
	if c.resting > 0 {
		c.resting--
		return nil
	}
	if c.buffer == nil {
		c.buffer = make([]byte, s2.MaxEncodedLen(maxChunk))
	}
	began := time.Now()
	packed := s2.Encode(c.buffer, data)
	saved := float64(len(data)-len(packed)) * c.linkTime / c.linkBytes
	if saved > time.Since(began).Seconds() {
		c.rest = 0
	} else {
		c.rest = min(2*c.rest+1, maxRest)
		c.resting = c.rest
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
