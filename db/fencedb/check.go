package fencedb

import (
	"time"

	"github.com/ferry/ferry/internal/wire"
)

// FenceCheck is the latest check of one host's fence devices.
type FenceCheck struct {
	Host    string             `gorm:"primaryKey"`
	Devices []wire.DeviceCheck `gorm:"serializer:json"`
	// Failing means that a device has a problem.
	Failing   bool
	CheckedAt time.Time
}
