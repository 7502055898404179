package simcloud_test

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"
)

// The capability is renamed on its way, so that the agent lacks it as an older one would.
func TestARestoreRequiresItsCapabilityOfTheAgent(t *testing.T) {
	c := newCloud(t, 1)
	backup := backUp(c.bootOn("host1", "small", ""), "available")
	c.link.edit.Store(new(func(body []byte) []byte {
		if !bytes.Contains(body, []byte(`"kind":"spawn"`)) {
			return body
		}
		return bytes.ReplaceAll(body, []byte("agent:from_backup"), []byte("agent:from_future"))
	}))
	s := restoredServer(c.admin, restoreBackup(c.admin, backup.Text("id"), `{"name": "again"}`))
	s.Settles("ERROR")
	assert.Contains(t, string(s.Show().Body), "lacks the agent capability from_future")
}
