package networkdb

import (
	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
)

// Disassociate takes the floating addresses off ports that are being deleted. Their projects keep the addresses.
func Disassociate(tx *gorm.DB, portIDs ...string) error {
	var routerIDs []string
	err := tx.Model(&FloatingIP{}).Where("port_id IN ?", portIDs).Distinct().Pluck("router_id", &routerIDs).Error
	if err != nil || len(routerIDs) == 0 {
		return err
	}
	err = tx.Exec("UPDATE floating_ips SET port_id = '', fixed_address = '', router_id = '', "+
		"revision = revision + 1, updated_at = ? WHERE port_id IN ?", db.Now(), portIDs).Error
	if err != nil {
		return err
	}
	return Touch(tx, KindRouter, routerIDs...)
}
