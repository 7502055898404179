package census

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/schema"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/metrics"
	"github.com/ferry/ferry/test/services"
)

func TestVolumesAreCountedByBackendAndStatus(t *testing.T) {
	for engine, newDatabase := range services.Engines(t) {
		database, err := db.Open(t.Context(), cmp.Or(newDatabase(t), "sqlite://"+filepath.Join(t.TempDir(), "ferry.db")))
		require.NoError(t, err)
		t.Cleanup(func() { _ = database.Close() })
		_, err = schema.Migrate(t.Context(), database)
		require.NoError(t, err)
		// after makes a change, and returns the series that are not zero.
		after := func(change func(*gorm.DB) *gorm.DB) (series []string) {
			require.NoError(t, database.Tx(t.Context(), func(tx *gorm.DB) error { return change(tx).Error }))
			require.NoError(t, UpdateMetrics(t.Context(), database))
			families, err := metrics.Registry.Gather()
			require.NoError(t, err)
			for _, family := range families {
				for _, m := range family.GetMetric() {
					if value := m.GetGauge().GetValue(); strings.HasPrefix(family.GetName(), "ferry_volume") && value > 0 {
						series = append(series,
							fmt.Sprint(family.GetName(), " ", m.GetLabel()[0].GetValue(),
								" ", m.GetLabel()[1].GetValue(), " ", value))
					}
				}
			}
			return series
		}
		volume := func(backend cloud.Backend, status cloud.VolumeStatus, gib int64) volumedb.Volume {
			return volumedb.Volume{Stored: volumedb.Stored{
				ID: uuid.NewString(), Location: volumedb.Location{Backend: backend}, Status: status, SizeGiB: gib,
			}}
		}
		rows := []volumedb.Volume{volume("local", "in-use", 2), volume("local", "in-use", 3), volume("rbd", "creating", 7)}
		assert.ElementsMatch(t, []string{
			"ferry_volumes local in-use 2", "ferry_volume_gibibytes local in-use 5",
			"ferry_volumes rbd creating 1", "ferry_volume_gibibytes rbd creating 7",
		}, after(func(tx *gorm.DB) *gorm.DB { return tx.Create(&rows) }), engine)
		assert.Empty(t, after(func(tx *gorm.DB) *gorm.DB { return tx.Exec("DELETE FROM volumes") }), engine)
	}
}
