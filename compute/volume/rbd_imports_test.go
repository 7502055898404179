package volume

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/compute/guest"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/virt/sim"
)

// clonedPool says that one image has clones.
type clonedPool struct {
	sim.Pool
	cloned string
}

func (p clonedPool) InUse(_ context.Context, image string) (bool, error) {
	return image == p.cloned, nil
}

func TestOnlyAWholeImportIsClonedAndOnlyAnOldUnusedOneIsDeleted(t *testing.T) {
	ctx, digest := t.Context(), strings.Repeat("a", 64)
	aged := func(hours time.Duration) string { return importName("p", digest, time.Now().Add(-hours*time.Hour)) }
	cutShort, cloned, unused, recent := aged(50), aged(40), aged(30), aged(1)
	volume := cloud.RBDImage("p", uuid.NewString(), 1)
	pool := clonedPool{sim.Pool{Dir: t.TempDir(), PoolName: "p"}, cloned}
	for _, image := range []string{cutShort, cloned, unused, recent, volume} {
		require.NoError(t, pool.Create(ctx, image, cloud.GiB))
	}
	require.NoError(t, errors.Join(pool.Snapshot(ctx, wholeImport(cloned)), pool.Snapshot(ctx, wholeImport(unused))))

	found, err := ceph{pool: pool}.findImport(ctx, digest)
	require.NoError(t, err)
	assert.Equal(t, cloned, found)

	require.NoError(t, New(guest.NewHost(guest.Options{Pool: pool})).evictImports(ctx, 24*time.Hour))
	assert.ElementsMatch(t, []string{cloned, wholeImport(cloned), recent, volume}, pool.Images())
}
