package simcloud_test

import (
	"bytes"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"

	. "github.com/ferry/ferry/test/apitest"
)

// garble has edit rewrite every message.
func (c *cloud) garble(edit func(body []byte) []byte) { c.link.edit.Store(&edit) }

func TestADestinationThatNamesNoPeerIsReplaced(t *testing.T) {
	c := newCloud(t, 3)
	s := c.admin.Boot("small", c.image)
	c.garble(func(body []byte) []byte {
		if bytes.Contains(body, []byte(`"host":"host2"`)) {
			return bytes.Replace(body, []byte(`"result":{"peer"`), []byte(`"result":{"pier"`), 1)
		}
		return body
	})
	s.Act(Migrate).Want(http.StatusAccepted)
	op := s.Settles("VERIFY_RESIZE")
	assert.Contains(t, string(op.Body), "names no peer")
	assert.Equal(t, "host3", s.Host())
	c.recovers(t)
}
