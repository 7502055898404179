package serverdb

import (
	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/cloud/vm"
)

// NICsOf lists a server's ports as its devices. The list is never nil, so that JSON tells it from a missing one.
func NICsOf(query *gorm.DB, serverID string) ([]vm.NIC, error) {
	ports, err := db.All[Port](query.Where("server_id = ?", serverID).Order("position"))
	nics := make([]vm.NIC, len(ports))
	for i, port := range ports {
		nics[i] = port.NIC()
	}
	return nics, err
}
