// Package flavors is the catalogue of server sizes. Not for import by other programs.
package flavors

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"regexp"

	"github.com/google/uuid"
	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/catalogdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

const maxDescription = 65535

var (
	idPattern      = regexp.MustCompile(`^[a-zA-Z0-9._-]([a-zA-Z0-9._ -]{0,253}[a-zA-Z0-9._-])?$`)
	specKeyPattern = regexp.MustCompile(`^[a-zA-Z0-9_:. -]{1,255}$`)
)

// Catalog holds flavors.
type Catalog struct{ db *db.DB }

// New returns the catalogue.
func New(database *db.DB) *Catalog { return &Catalog{database} }

func visible(query *gorm.DB, caller cloud.Caller) *gorm.DB {
	if caller.Admin() {
		return query
	}
	return ofProject(query, caller.ProjectID)
}

func ofProject(query *gorm.DB, project string) *gorm.DB {
	return query.Where("public OR ordinal IN (SELECT flavor_ordinal FROM flavor_grants WHERE project_id = ?)", project)
}

// Get finds a flavor that the caller may use. Another project's private flavor is not found.
func Get(query *gorm.DB, caller cloud.Caller, id string) (catalogdb.Flavor, error) {
	return db.One[catalogdb.Flavor](visible(query, caller).Where("id = ?", id),
		fault.New(fault.NotFound, "Flavor %s could not be found.", id))
}

// Access picks flavors by who may use them.
type Access int

// These are the values of Access. Callers other than administrators see only flavors that they can use.
const (
	Usable Access = iota // public, or granted to the caller's project
	Private
	Any
)

// Filter narrows a list of flavors.
type Filter struct {
	Access                Access
	MinRAMMiB, MinDiskGiB int64
	// Name matches any flavor whose name contains it.
	Name string
	db.Page
}

// List returns flavors in the order of their ids.
func (c *Catalog) List(ctx context.Context, caller cloud.Caller, f Filter) ([]catalogdb.Flavor, error) {
	query := c.db.Read(ctx).Where("ram_mib >= ? AND root_gib >= ?", f.MinRAMMiB, f.MinDiskGiB)
	if f.Access == Usable || !caller.Admin() {
		query = ofProject(query, caller.ProjectID)
	}
	if f.Access == Private {
		query = query.Where("NOT public")
	}
	if f.Name != "" {
		query = query.Where("INSTR(name, ?) > 0", f.Name)
	}
	return db.Paged[catalogdb.Flavor](query, visible(c.db.Read(ctx), caller), f.Page, db.Order{By: "id", Marker: "id"})
}

// Create adds a flavor.
func (c *Catalog) Create(ctx context.Context, f *catalogdb.Flavor) error {
	f.ID = cmp.Or(f.ID, uuid.NewString())
	err := cmp.Or(cloud.CheckName("name", f.Name), checkDescription(f.Description),
		inRange("vcpus", f.VCPUs, 1), inRange("ram", f.RAMMiB, 1), inRange("disk", f.RootGiB, 0),
		inRange("OS-FLV-EXT-DATA:ephemeral", f.EphemeralGiB, 0), inRange("swap", f.SwapMiB, 0))
	switch {
	case err != nil:
		return err
	case !idPattern.MatchString(f.ID):
		return fault.New(fault.Invalid,
			"id must be at most 255 letters, digits, dots, dashes, underscores and inner spaces")
	case !(f.RxTxFactor > 0 && f.RxTxFactor <= math.MaxFloat32):
		return fault.New(fault.Invalid, "rxtx_factor must be a number above 0")
	}
	return c.db.Tx(ctx, func(tx *gorm.DB) error {
		f.Ordinal = 0
		return db.Insert(tx, f, fault.New(fault.Conflict, "A flavor with ID %s or name %s already exists.", f.ID, f.Name))
	})
}

// inRange checks a size. The upper bound is Nova's, and keeps any sum of sizes in bytes from overflowing.
func inRange(field string, value, least int64) error {
	if value < least || value > math.MaxInt32 {
		return fault.New(fault.Invalid, "%s is %d, but must be between %d and %d", field, value, least, math.MaxInt32)
	}
	return nil
}

// checkDescription refuses a description that could not be stored.
func checkDescription(description *string) error {
	if description == nil {
		return nil
	}
	return cloud.CheckText("description", *description, maxDescription)
}

// change runs fn on a locked flavor.
func (c *Catalog) change(
	ctx context.Context, caller cloud.Caller, id string, fn func(*gorm.DB, *catalogdb.Flavor) error,
) (f catalogdb.Flavor, err error) {
	err = c.db.Tx(ctx, func(tx *gorm.DB) error {
		f, err = Get(db.Locked(tx), caller, id)
		if err != nil {
			return err
		}
		return fn(tx, &f)
	})
	return f, err
}

// Delete removes a flavor. Servers keep their own copies.
func (c *Catalog) Delete(ctx context.Context, caller cloud.Caller, id string) error {
	_, err := c.change(ctx, caller, id, func(tx *gorm.DB, f *catalogdb.Flavor) error {
		return errors.Join(
			tx.Where("flavor_ordinal = ?", f.Ordinal).Delete(&catalogdb.FlavorGrant{}).Error,
			tx.Delete(f).Error,
		)
	})
	return err
}

// SetDescription replaces a flavor's description.
func (c *Catalog) SetDescription(
	ctx context.Context, caller cloud.Caller, id string, description *string,
) (catalogdb.Flavor, error) {
	return c.change(ctx, caller, id, func(tx *gorm.DB, f *catalogdb.Flavor) error {
		f.Description = description
		if err := checkDescription(description); err != nil {
			return err
		}
		return db.Update(tx, f, "description")
	})
}

// SetExtraSpecs adds or replaces extra specs.
func (c *Catalog) SetExtraSpecs(ctx context.Context, caller cloud.Caller, id string, specs map[string]string) error {
	for key := range specs {
		if !specKeyPattern.MatchString(key) {
			return fault.New(fault.Invalid, "The extra spec %q must be named with 1 to 255 letters, digits, spaces and _:.-",
				key)
		}
	}
	if err := cloud.CheckPairs("extra_specs", specs); err != nil {
		return err
	}
	_, err := c.change(ctx, caller, id, func(tx *gorm.DB, f *catalogdb.Flavor) error {
		if f.ExtraSpecs == nil {
			f.ExtraSpecs = map[string]string{}
		}
		maps.Copy(f.ExtraSpecs, specs)
		return db.Update(tx, f, "extra_specs")
	})
	return err
}

// ExtraSpec returns one extra spec of a flavor.
func ExtraSpec(f *catalogdb.Flavor, key string) (string, error) {
	value, ok := f.ExtraSpecs[key]
	if !ok {
		return "", fault.New(fault.NotFound, "Flavor %s has no extra specs with key %s.", f.ID, key)
	}
	return value, nil
}

// DeleteExtraSpec removes one extra spec.
func (c *Catalog) DeleteExtraSpec(ctx context.Context, caller cloud.Caller, id, key string) error {
	_, err := c.change(ctx, caller, id, func(tx *gorm.DB, f *catalogdb.Flavor) error {
		if _, err := ExtraSpec(f, key); err != nil {
			return err
		}
		delete(f.ExtraSpecs, key)
		return db.Update(tx, f, "extra_specs")
	})
	return err
}
