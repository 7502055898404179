package networks

import (
	"context"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/secgroups"
)

// EnsureDefaultGroup makes a project's default security group, if the cloud has OVN. It takes the lock only if the
// group is missing, since every list of groups calls it.
func (s *Store) EnsureDefaultGroup(ctx context.Context, projectID string) error {
	if !s.Settings.HasOVN() {
		return nil
	}
	id, err := secgroups.FindDefault(s.DB.Read(ctx), projectID)
	if err != nil || id != "" {
		return err
	}
	return s.Change(ctx, func(tx *gorm.DB) error {
		_, err := secgroups.DefaultID(tx, projectID)
		return err
	})
}
