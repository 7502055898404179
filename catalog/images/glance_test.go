package images

import (
	"crypto/sha512"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/schema"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/config"
)

// This test uses a fake Glance, which can serve anything. The real one is tested in test/compat.
func TestAnImageOfGlancesIsCheckedAndCopiedOnce(t *testing.T) {
	type offer struct{ status, format, promised, sent string }
	var offered atomic.Pointer[offer]
	var downloads atomic.Int64
	glance := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch o := offered.Load(); {
		case r.Header.Get("X-Auth-Token") != "owner":
			w.WriteHeader(http.StatusNotFound)
		case strings.HasSuffix(r.URL.Path, "/file"):
			downloads.Add(1)
			w.Header().Set("Content-Length", fmt.Sprint(len(o.promised)))
			_, _ = w.Write([]byte(o.sent))
		default:
			_, _ = fmt.Fprintf(w,
				`{"status": %q, "disk_format": %q, "container_format": "bare", "size": %d, "checksum": null, "min_ram": 64,
				"os_hash_algo": "sha512", "os_hash_value": "%x", "os_distro": "debian", "tags": []}`,
				o.status, o.format, len(o.promised), sha512.Sum512([]byte(o.promised)))
		}
	}))
	defer glance.Close()
	ctx, dir, id := t.Context(), t.TempDir(), uuid.NewString()
	database, err := db.Open(ctx, "sqlite://"+filepath.Join(t.TempDir(), "db"))
	require.NoError(t, err)
	defer func() { assert.NoError(t, database.Close()) }()
	_, err = schema.Migrate(ctx, database)
	require.NoError(t, err)
	store, err := Open(database, dir, 100)
	require.NoError(t, err)
	g, err := NewGlance(ctx, config.Glance{Endpoint: glance.URL}, store)
	require.NoError(t, err)
	resolve := func(o offer, token string) (cloud.Image, error) {
		offered.Store(&o)
		return g.Resolve(ctx, cloud.Caller{}, token, id)
	}

	for o, cause := range map[offer]string{
		{"deactivated", "raw", "disk", "disk"}:          "its status is deactivated",
		{"active", "vmdk", "disk", "disk"}:              "must be qcow2 or raw",
		{"active", "raw", "disk", "dusk"}:               "does not match its checksum",
		{"active", "raw", "disk", "di"}:                 "Glance is not answering properly",
		{"active", "raw", "QFI\xfb", "QFI\xfb"}:         "declared raw",
		{"active", "raw", strings.Repeat("x", 101), ""}: "images.image_size_cap",
	} {
		_, err := resolve(o, "owner")
		require.ErrorContains(t, err, cause)
		left, err := os.ReadDir(dir)
		require.NoError(t, err)
		assert.Empty(t, left, cause)
	}

	downloads.Store(0)
	good := offer{"active", "raw", "disk", "disk"}
	first, err := resolve(good, "owner")
	require.NoError(t, err)
	assert.Equal(t, []any{int64(64), map[string]string{"os_distro": "debian"}}, []any{first.MinRAMMiB, first.Properties})
	again, err := resolve(good, "owner")
	require.NoError(t, err)
	assert.Equal(t, []any{first, int64(1)}, []any{again, downloads.Load()})
	_, err = resolve(good, "stranger")
	require.ErrorContains(t, err, "No image found", "a copy gives nobody a right to it")
	_, err = Get(database.Read(ctx), cloud.Caller{Roles: []string{cloud.RoleAdmin}}, id)
	require.ErrorContains(t, err, "No image found")

	replaced, err := resolve(offer{"active", "raw", "other", "other"}, "owner")
	require.NoError(t, err)
	assert.NotEqual(t, first.Base.SHA256, replaced.Base.SHA256)
	grant, err := Grant(database.Read(ctx), replaced)
	require.NoError(t, err)
	assert.Equal(t, id, grant.ImageID)
}
