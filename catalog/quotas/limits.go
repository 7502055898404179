// Package quotas stores each project's limits, and enforces them in the transaction that would raise its
// usage. Not for import by other programs.
package quotas

import (
	"maps"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/accountdb"
)

// Resource is something that a quota limits, by Nova's name for it.
type Resource string

// The resources that are enforced.
const (
	Instances     Resource = "instances"
	Cores         Resource = "cores"
	RAM           Resource = "ram"
	MetadataItems Resource = "metadata_items"
	KeyPairs      Resource = "key_pairs"
	Groups        Resource = "server_groups"
	GroupMembers  Resource = "server_group_members"
	// Nova's quota sets have no keys for these.
	Disk      Resource = "disk_gigabytes"
	Images    Resource = "images"
	ImageGiB  Resource = "image_gigabytes"
	Snapshots Resource = "snapshots"
	Backups   Resource = "backups"
	BackupGiB Resource = "backup_gigabytes"
	Protected Resource = "protected_servers"
	// Cinder's quota sets have these under shorter names. VolumeGiB counts volumes and their snapshots.
	Volumes         Resource = "volumes"
	VolumeGiB       Resource = "volume_gigabytes"
	VolumeSnapshots Resource = "volume_snapshots"
	PerVolumeGiB    Resource = "per_volume_gigabytes"
	// Neutron's quotas have these in the singular.
	Networks           Resource = "networks"
	Subnets            Resource = "subnets"
	Ports              Resource = "ports"
	Routers            Resource = "routers"
	FloatingIPs        Resource = "floating_ips"
	SecurityGroups     Resource = "security_groups"
	SecurityGroupRules Resource = "security_group_rules"
)

// Enforced lists every resource that is enforced.
var Enforced = []Resource{
	Instances, Cores, RAM, Disk, Images, ImageGiB, Groups, GroupMembers, KeyPairs, MetadataItems,
	Snapshots, Backups, BackupGiB, Protected, Volumes, VolumeGiB, VolumeSnapshots, PerVolumeGiB,
	Networks, Subnets, Ports, Routers, FloatingIPs, SecurityGroups, SecurityGroupRules,
}

// Unlimited, as a limit, means that there is no limit.
const Unlimited = -1

// DefaultClass holds the limits of projects that have none of their own.
const DefaultClass = "default"

// Amounts holds a number for each resource.
type Amounts map[Resource]int64

// builtIn holds Nova's, Cinder's and Neutron's default limits. Old microversions also show limits on things that
// Ferry lacks. Those limits are stored but not enforced.
var builtIn = Amounts{
	Instances: 10, Cores: 20, RAM: 51200, MetadataItems: 128, KeyPairs: 100, Groups: 10, GroupMembers: 10,
	Disk: Unlimited, Images: 100, ImageGiB: 1000, Snapshots: 100, Backups: 1000, BackupGiB: 1000, Protected: 5,
	Volumes: 10, VolumeGiB: 1000, VolumeSnapshots: 10, PerVolumeGiB: Unlimited,
	"volume_backups": 10, "volume_backup_gigabytes": 1000, "volume_groups": 10,
	"injected_files": 5, "injected_file_content_bytes": 10240, "injected_file_path_bytes": 255,
	"fixed_ips": Unlimited,
	Networks:    100, Subnets: 100, Ports: 500, Routers: 10, FloatingIPs: 50, SecurityGroups: 10, SecurityGroupRules: 100,
}

// Holder is what a limit applies to: a quota class, a project, or one user in a project.
type Holder struct{ Class, ProjectID, UserID string }

func (h Holder) rows(query *gorm.DB) *gorm.DB {
	return query.Where("class = ? AND project_id = ? AND user_id = ?", h.Class, h.ProjectID, h.UserID)
}

// Limits returns a holder's limits: a user's own, else the project's, else the default class's.
func Limits(query *gorm.DB, h Holder) (Amounts, error) {
	rows, err := limitRows(query, h)
	return h.limitsIn(rows), err
}

// limitRows reads the limits that apply to a holder, sorted so that later rows override earlier ones.
func limitRows(query *gorm.DB, h Holder) ([]accountdb.QuotaLimit, error) {
	if h.Class != "" {
		query = h.rows(query)
	} else {
		query = query.Where("class = ? OR class = '' AND project_id = ? AND user_id IN ?",
			DefaultClass, h.ProjectID, []string{"", h.UserID})
	}
	return db.All[accountdb.QuotaLimit](query.Order("class DESC, user_id"))
}

func (h Holder) limitsIn(rows []accountdb.QuotaLimit) Amounts {
	limits := maps.Clone(builtIn)
	for _, row := range rows {
		if row.UserID == "" || row.UserID == h.UserID {
			limits[Resource(row.Resource)] = row.Most
		}
	}
	return limits
}

// Store saves limits without checking them. Set checks them first.
func Store(tx *gorm.DB, h Holder, limits Amounts) error {
	for resource, most := range limits {
		row := accountdb.QuotaLimit{
			Class: h.Class, ProjectID: h.ProjectID, UserID: h.UserID, Resource: string(resource), Most: most,
		}
		if err := tx.Clauses(clause.OnConflict{UpdateAll: true}).Create(&row).Error; err != nil {
			return err
		}
	}
	return nil
}

// Reset returns a user to the project's limits, or a project and all its users to the defaults.
func Reset(tx *gorm.DB, h Holder) error {
	if h.UserID != "" {
		return h.rows(tx).Delete(&accountdb.QuotaLimit{}).Error
	}
	return tx.Where("class = '' AND project_id = ?", h.ProjectID).Delete(&accountdb.QuotaLimit{}).Error
}

// SetUnlimited takes away a project's limits on all that it can own.
func SetUnlimited(tx *gorm.DB, projectID string) error {
	return Store(tx, Holder{ProjectID: projectID}, Amounts{
		Instances:    Unlimited,
		Cores:        Unlimited,
		RAM:          Unlimited,
		KeyPairs:     Unlimited,
		Groups:       Unlimited,
		GroupMembers: Unlimited,
		Disk:         Unlimited,
		Images:       Unlimited,
		ImageGiB:     Unlimited,
		Snapshots:    Unlimited,
		Backups:      Unlimited,
		BackupGiB:    Unlimited,
		Protected:    Unlimited,

		Volumes:         Unlimited,
		VolumeGiB:       Unlimited,
		VolumeSnapshots: Unlimited,

		Networks:           Unlimited,
		Subnets:            Unlimited,
		Ports:              Unlimited,
		Routers:            Unlimited,
		FloatingIPs:        Unlimited,
		SecurityGroups:     Unlimited,
		SecurityGroupRules: Unlimited,
	})
}
