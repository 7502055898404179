package doctor

import (
	"cmp"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/images"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/catalogdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/wire"
)

// shelves checks that exactly the shelved servers have a shelf, and that its images are whole.
func (chk *checker) shelves() {
	for server := range chk.idle() {
		shelf, has := chk.shelfOf[server.ID]
		switch shelved := server.VMState.IsShelved(); {
		case has && !shelved && !chk.hasOwnCopy(server):
			chk.problem("shelf", server.Host, server.ID, "is not shelved, but has the images of a shelve").
				advise("they are left alone until the server's own copy is found, since they may be its only disks")
		case has && !shelved:
			chk.problem("shelf", server.Host, server.ID, "is not shelved, but has the images of a shelve").
				repairBy("delete them").write = func(tx *gorm.DB) error { return images.DropShelf(tx, server.ID) }
		case shelved && !shelf.whole:
			remedy := "restore the catalogue, or restore a backup of the server to a new one"
			if server.Host != "" {
				remedy = "unshelve it, since its host still has its disks"
			}
			chk.problem("shelf", server.Host, server.ID, "is shelved, but the catalogue lacks the image of a disk").
				advise(remedy)
		}
	}
}

type shelfView struct{ whole bool }

func readShelves(read *gorm.DB) (map[string]shelfView, error) {
	shelves, shelvesErr := db.All[serverdb.Shelf](read.Omit("files"))
	var active []string
	err := read.Model(&catalogdb.Image{}).Where("status = ?", images.Active).
		Where("id IN (SELECT root_image_id FROM shelves UNION SELECT ephemeral_image_id FROM shelves)").
		Order("id").Pluck("id", &active).Error
	views := map[string]shelfView{}
	for _, shelf := range shelves {
		view := shelfView{whole: true}
		for _, id := range shelf.Images() {
			_, found := slices.BinarySearch(active, id)
			view.whole = view.whole && found
		}
		views[shelf.ServerID] = view
	}
	return views, cmp.Or(shelvesErr, err)
}

// recordState returns the write that gives a server the state that its guest is in.
func recordState(serverID string, c wire.InventoryCopy, running bool) func(*gorm.DB) error {
	server := serverdb.Server{ID: serverID, VMState: cloud.PowerState(running), Running: running}
	if c.Rescued {
		server.VMState = cloud.Rescued
	}
	return func(tx *gorm.DB) error { return db.Update(tx, &server, "vm_state", "running", "frozen", "fault") }
}
