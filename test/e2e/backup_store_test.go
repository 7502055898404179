package e2e_test

import (
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/ferry/ferry/test/apitest"
)

func TestATPMComesBackFromAnEncryptedStoreOnceThatIsWhole(t *testing.T) {
	t.Parallel()
	key := filepath.Join(t.TempDir(), "key")
	c := startCloud(t, "--hosts", "1", "--set", "backup.key_file="+key)
	c.run("age-keygen", "-o", key)
	image := c.addGuest("qcow2")
	c.admin.Post("flavors/small/os-extra_specs", `{"extra_specs": {"hw:tpm_version": "2.0"}}`).Want(http.StatusOK)
	s := c.admin.Create("db", "small", image, "")
	s.Settles("ACTIVE")
	original, resets := booted(s), tpmResets(s)
	backup := c.backUp("db")

	packs, _ := filepath.Glob(filepath.Join(c.dir, "backups", "servers", s.ID, "file-tpm.0", "*.pack"))
	require.Len(t, packs, 1)
	require.NoError(t, os.Rename(packs[0], packs[0]+".away"))
	_, err := c.try("ferry", "backup", "restore", backup.ID, "--yes")
	assert.ErrorContains(t, err, filepath.Base(packs[0])+" is missing")
	s.Settles("ACTIVE")
	assert.Equal(t, original.Boot, booted(s).Boot, "the guest was not touched")

	require.NoError(t, os.Rename(packs[0]+".away", packs[0]))
	c.run("ferry", "backup", "verify", backup.ID)
	c.run("ferry", "backup", "restore", backup.ID, "--name", "again")
	again := Server{User: c.admin, ID: c.admin.Get("servers?name=again").Text("servers/0/id")}
	assert.Equal(t, []any{original.Checksum, resets + 1}, []any{booted(again).Checksum, tpmResets(again)})
}
