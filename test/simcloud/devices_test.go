package simcloud_test

import (
	"fmt"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud/vm"
	. "github.com/ferry/ferry/test/apitest"
)

// diskRows lists a server's disks as "name size", with the size in MiB.
func (c *cloud) diskRows(s Server) (rows []string) {
	disks, err := db.All[serverdb.Disk](c.backends.DB.Read(c.t.Context()).Where("server_id = ?", s.ID).Order("position"))
	require.NoError(c.t, err)
	for _, disk := range disks {
		assert.Equal(c.t, s.Show().Text("tenant_id"), disk.ProjectID)
		if disk.Name != vm.ConfigDrive {
			rows = append(rows, fmt.Sprint(disk.Name, " ", disk.Bytes>>20))
		}
	}
	return rows
}

func (c *cloud) rowsIn(table string) (count int64) {
	require.NoError(c.t, c.backends.DB.Read(c.t.Context()).Table(table).Count(&count).Error)
	return count
}

// attachDisk gives a server the row of a disk that no flavor gave it.
func (c *cloud) attachDisk(s Server, name string) {
	disk := serverdb.Disk{
		ID:        uuid.NewString(),
		ProjectID: s.Show().Text("tenant_id"),
		ServerID:  s.ID,
		Position:  9,
		Name:      name,
		Bytes:     1 << 30,
	}
	require.NoError(c.t, c.backends.DB.Tx(c.t.Context(), func(tx *gorm.DB) error { return tx.Create(&disk).Error }))
}

func TestTheRowsOfDisksAndPortsFollowAResizeARevertAndADelete(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, database string) {
		c := newCloud(t, 2, sixAddresses, database)
		c.admin.NewFlavor("swapping", `"vcpus": 1, "ram": 512, "disk": 1, "swap": 64`)
		c.admin.NewFlavor("roomy", `"vcpus": 1, "ram": 512, "disk": 2, "OS-FLV-EXT-DATA:ephemeral": 3`)
		s := c.admin.Create("server", "swapping", c.image, `, "networks": "auto"`)
		s.Settles("ACTIVE")
		assert.Equal(t, []string{"root 1024", "swap 64"}, c.diskRows(s))
		ports := c.rowsIn("ports")
		assert.Positive(t, ports)

		s.Does(ResizeTo("roomy"), "VERIFY_RESIZE")
		assert.Equal(t, []string{"root 2048", "ephemeral 3072"}, c.diskRows(s))
		s.Does(Revert, "ACTIVE")
		assert.Equal(t, []string{"root 1024", "swap 64"}, c.diskRows(s))
		assert.Equal(t, ports, c.rowsIn("ports"))

		s.Delete()
		c.waitUntilIdle()
		assert.Zero(t, c.rowsIn("ports")+c.rowsIn("disks"))
	})
}
