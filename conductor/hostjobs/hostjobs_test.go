package hostjobs

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/schema"
	"github.com/ferry/ferry/fleet/store"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/config"
)

func TestAStepThatHasBeenOvertakenMakesNoJob(t *testing.T) {
	ctx, cfg := t.Context(), config.Default()
	database, err := db.Open(ctx, "sqlite://"+filepath.Join(t.TempDir(), "db"))
	require.NoError(t, err)
	defer func() { _ = database.Close() }()
	_, err = schema.Migrate(ctx, database)
	require.NoError(t, err)
	c, key := &Client{database, store.New(database, cfg)}, store.KeyRef{Name: "host1", Fingerprint: "f"}
	token, _, err := c.store.NewToken(ctx, cloud.Caller{}, "", "", time.Hour)
	require.NoError(t, err)
	_, err = c.store.Enrol(ctx, store.Applicant{KeyRef: key, Cluster: cfg.Fleet.Cluster, Token: token}, 1)
	require.NoError(t, err)
	op := operationdb.Operation{Epoch: 2}
	require.NoError(t, database.Read(ctx).Create(&op).Error)

	for _, op.Epoch = range []int64{1, 2} {
		_, err = c.Run(ctx, op, Job{Key: "before", Host: "host1", Function: "test.ping", Deadline: time.Millisecond})
		require.ErrorContains(t, err, map[int64]string{1: "taken over", 2: "undelivered"}[op.Epoch])
		made, err := c.Exists(ctx, op, "before")
		require.NoError(t, err)
		assert.Equal(t, op.Epoch == 2, made)
	}
}
