package doctor

import (
	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/images"
)

// abandonedImages finds the images that an operation began to save, and neither finished nor deleted.
func (chk *checker) abandonedImages(read *gorm.DB) error {
	ids, err := images.Abandoned(read)
	for _, id := range ids {
		chk.problem("image", "", "", "image %s is left saving by an operation that is gone", id).
			repairBy("delete the image").write = images.DiscardAbandoned
	}
	return err
}
