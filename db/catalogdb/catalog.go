// Package catalogdb owns the tables of images, flavors and aggregates. Not for import by other programs.
package catalogdb

import (
	"time"

	"github.com/ferry/ferry/internal/cloud"
)

// Image is an entry of the image catalogue.
type Image struct {
	Ordinal         int64 `gorm:"->"`
	ID              string
	Name            string
	ProjectID       string
	Visibility      string
	Status          string
	Protected       bool
	ContainerFormat string
	DiskFormat      cloud.DiskFormat
	MinRAMMiB       int64 `gorm:"column:min_ram_mib"`
	MinDiskGiB      int64 `gorm:"column:min_disk_gib"`
	Size            int64
	VirtualSize     int64
	SHA256          string `gorm:"column:sha256"`
	MD5             string `gorm:"column:md5"`
	// GrantKey signs the grants with which agents download the image.
	GrantKey   string
	Properties map[string]string `gorm:"serializer:json"`
	Tags       []string          `gorm:"serializer:json"`
	CreatedAt  time.Time
	UpdatedAt  time.Time
}

// Copy returns the part of the image that is stored with each server built from it.
func (i *Image) Copy() cloud.Image {
	format := i.DiskFormat
	if format == cloud.AMI {
		format = cloud.Raw
	}
	return cloud.Image{
		ID: i.ID, MinRAMMiB: i.MinRAMMiB, MinDiskGiB: i.MinDiskGiB, Properties: i.Properties,
		Base: cloud.Base{SHA256: i.SHA256, Format: format, Size: i.Size, VirtualSize: i.VirtualSize},
	}
}

// ImageMember is a project with which an image is shared. Its Status says whether the image is in that
// project's lists.
type ImageMember struct {
	ImageID   string `gorm:"primaryKey"`
	ProjectID string `gorm:"primaryKey"`
	Status    string
	CreatedAt time.Time
	UpdatedAt time.Time
}

// Flavor is an entry of the flavor catalogue.
type Flavor struct {
	Ordinal      int64 `gorm:"primaryKey"`
	ID           string
	Name         string
	Description  *string
	VCPUs        int64   `gorm:"column:vcpus"`
	RAMMiB       int64   `gorm:"column:ram_mib"`
	RootGiB      int64   `gorm:"column:root_gib"`
	EphemeralGiB int64   `gorm:"column:ephemeral_gib"`
	SwapMiB      int64   `gorm:"column:swap_mib"`
	RxTxFactor   float64 `gorm:"column:rxtx_factor"`
	Public       bool
	ExtraSpecs   map[string]string `gorm:"serializer:json"`
}

// Copy returns the part of the flavor that is stored with each server that uses it.
func (f *Flavor) Copy() cloud.Flavor {
	return cloud.Flavor{
		Key: f.Ordinal, ID: f.ID, Name: f.Name, VCPUs: f.VCPUs, RAMMiB: f.RAMMiB,
		RootGiB: f.RootGiB, EphemeralGiB: f.EphemeralGiB, SwapMiB: f.SwapMiB, ExtraSpecs: f.ExtraSpecs,
	}
}

// FlavorGrant lets a project use a private flavor.
type FlavorGrant struct {
	FlavorOrdinal int64  `gorm:"primaryKey;autoIncrement:false"`
	ProjectID     string `gorm:"primaryKey"`
}

// Aggregate is a named set of hosts.
type Aggregate struct {
	ID        int64
	UUID      string
	Name      string
	Metadata  map[string]string `gorm:"serializer:json"`
	CreatedAt time.Time
	ChangedAt *time.Time
}

// AggregateHost puts a host in an aggregate.
type AggregateHost struct {
	AggregateID int64  `gorm:"primaryKey;autoIncrement:false"`
	Host        string `gorm:"primaryKey"`
}
