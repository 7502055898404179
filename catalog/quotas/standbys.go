package quotas

import (
	"gorm.io/gorm"

	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/standbydb"
)

func countProtected(query *gorm.DB, projectID string) (count int64, err error) {
	err = query.Table("protections").Joins("JOIN servers ON servers.id = protections.server_id").
		Where("servers.project_id = ?", projectID).Count(&count).Error
	return count, err
}

// AdmitProtection locks the project's quota, and refuses to protect a server if that would exceed it. A server
// that is protected already passes.
func AdmitProtection(tx *gorm.DB, server *serverdb.Server) error {
	protected, err := standbydb.IsProtected(tx, server.ID)
	if err != nil || protected {
		return err
	} else if err := Lock(tx, server.ProjectID); err != nil {
		return err
	}
	count, err := countProtected(tx, server.ProjectID)
	if err != nil {
		return err
	}
	return Allow(tx, Holder{ProjectID: server.ProjectID}, Protected, count+1)
}
