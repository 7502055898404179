package accountdb

// QuotaLimit is a limit that an administrator has set for a quota class, a project, or one user in a project.
type QuotaLimit struct {
	Class     string `gorm:"primaryKey"`
	ProjectID string `gorm:"primaryKey"`
	UserID    string `gorm:"primaryKey"`
	Resource  string `gorm:"primaryKey"`
	Most      int64
}
