package e2e_test

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	. "github.com/ferry/ferry/test/apitest"
)

func TestAFullDiskSaysSoAndLetsPeopleMakeRoom(t *testing.T) {
	t.Parallel()
	c := newCloud(t, "small", "--driver", "sim", "--hosts", "1")
	require.NoError(t, os.Mkdir(c.dir, 0o755))
	// The file system exists only for the cloud's own process.
	c.wrapper = []string{
		"unshare", "--map-root-user", "--mount", "sh", "-c", `mount -t tmpfs -o size=64m small "$0" && exec "$@"`, c.dir,
	}
	c.spawn()
	seen := fmt.Sprintf("/proc/%d/root%s", c.child.PID(), c.dir)
	password, err := os.ReadFile(filepath.Join(seen, "admin-password"))
	require.NoError(t, err)
	origin := regexp.MustCompile(`http://[\d.:]+`).
		FindString(c.log.String()[strings.Index(c.log.String(), "Ferry is ready"):])
	admin := Login(t, origin, "admin", string(password))

	image := admin.NewImage("raw", bytes.Repeat([]byte("x"), 24<<20))
	_, refusal := admin.Upload(`{"disk_format": "raw"}`, bytes.Repeat([]byte("y"), 32<<20))
	refusal.Refused(http.StatusRequestEntityTooLarge, "is full")

	// os.WriteFile would write again after the disk had filled, and could take the reserve if Ferry had just freed it.
	filler, err := syscall.Creat(filepath.Join(seen, "filler"), 0o600)
	require.NoError(t, err)
	written, err := syscall.Write(filler, make([]byte, 64<<20))
	require.NoError(t, errors.Join(err, syscall.Close(filler)))
	require.Less(t, written, 64<<20, "the disk is full")
	var reply Reply
	for i := 0; i < 5000 && reply.Status < http.StatusBadRequest; i++ { // the database's own files have some room left
		reply = admin.Post("os-aggregates", JSONf(`{"aggregate": {"name": %s}}`, fmt.Sprint(i)))
	}
	reply.Refused(http.StatusInsufficientStorage, "disk is full")

	admin = Login(t, origin, "admin", string(password))
	admin.Do(http.MethodDelete, "/image/v2/images/"+image, "").Want(http.StatusNoContent)
	Until(t, "changes work again", func() bool {
		return admin.Post("os-aggregates", `{"aggregate": {"name": "again"}}`).Status == http.StatusOK
	})
}
