package hostdb

// Controller is a machine that runs a role which every operation depends on. It counts as up until db.Clock
// reaches AliveUntil.
type Controller struct {
	Host       string `gorm:"primaryKey"`
	Role       string `gorm:"primaryKey"`
	AliveUntil int64
}
