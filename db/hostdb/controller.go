package hostdb

// Controller is a machine that runs a role without which no operation goes on, until AliveUntil by Clock.
type Controller struct {
	Host       string `gorm:"primaryKey"`
	Role       string `gorm:"primaryKey"`
	AliveUntil int64
}
