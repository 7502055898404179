package images

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha512"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sync/singleflight"
	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/remote"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/catalogdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/internal/fault"
)

const (
	// copied is the visibility of a copy of one of Glance's images, which no user sees.
	copied = "glance"
	// copyLife is how long a copy is kept after its last build, if no server stands on it.
	copyLife     = 7 * 24 * time.Hour
	stallTimeout = time.Minute
)

// Glance is an existing image service. It decides, with the user's own token, who may use an image.
// The file is copied once into the built-in store, where it gets the checks of an upload, and where
// agents, which hold no token, can fetch it.
type Glance struct {
	service *remote.Service
	store   *Catalog
	// alive outlasts the request that starts a copy, so that a client which gives up finds it done on its next try.
	alive   context.Context
	copying singleflight.Group
}

// NewGlance returns the source that the settings name. Its copying ends with ctx.
func NewGlance(ctx context.Context, cfg config.Glance, store *Catalog) (*Glance, error) {
	service, err := remote.New("Glance", cfg.Endpoint, "/v2", cfg.CAFile)
	return &Glance{service: service, store: store, alive: ctx}, err
}

type glanceImage struct {
	ID              string           `json:"id"`
	Name            string           `json:"name"`
	CreatedAt       time.Time        `json:"created_at"`
	UpdatedAt       time.Time        `json:"updated_at"`
	Status          string           `json:"status"`
	ContainerFormat string           `json:"container_format"`
	DiskFormat      cloud.DiskFormat `json:"disk_format"`
	MinRAM          int64            `json:"min_ram"`
	MinDisk         int64            `json:"min_disk"`
	Size            int64            `json:"size"`
	Checksum        string           `json:"checksum"`
	HashAlgo        string           `json:"os_hash_algo"`
	HashValue       string           `json:"os_hash_value"`
	properties      map[string]string
}

// glanceKeys are the strings in an image that are not its properties.
var glanceKeys = strings.Fields(`id name status visibility owner container_format disk_format checksum os_hash_algo os_hash_value
	created_at updated_at self file schema direct_url stores`)

func (g *Glance) describe(ctx context.Context, token, id string) (image glanceImage, err error) {
	if uuid.Validate(id) != nil || len(id) != len(uuid.Nil.String()) {
		return image, notFound(id)
	}
	encoded, err := remote.Get[json.RawMessage](ctx, g.service, "/images/"+id, remote.As(token))
	if fault.Is(err, fault.NotFound) || fault.Is(err, fault.Forbidden) {
		return image, notFound(id)
	} else if err != nil {
		return image, err
	}
	return g.decode(encoded)
}

func (g *Glance) decode(encoded json.RawMessage) (image glanceImage, _ error) {
	var keys map[string]json.RawMessage
	if err := errors.Join(json.Unmarshal(encoded, &image), json.Unmarshal(encoded, &keys)); err != nil {
		return image, g.service.Unavailable(err)
	}
	image.properties = map[string]string{}
	for key, value := range keys {
		var text string
		if value[0] == '"' && json.Unmarshal(value, &text) == nil && !slices.Contains(glanceKeys, key) {
			image.properties[key] = text
		}
	}
	return image, nil
}

func (i glanceImage) row() catalogdb.Image {
	return catalogdb.Image{
		ID: i.ID, Name: i.Name, Status: i.Status, MinRAMMiB: i.MinRAM, MinDiskGiB: i.MinDisk, Size: i.Size,
		Properties: i.properties, CreatedAt: i.CreatedAt, UpdatedAt: i.UpdatedAt,
	}
}

// Describe implements Source.
func (g *Glance) Describe(ctx context.Context, _ cloud.Caller, token, id string) (catalogdb.Image, error) {
	image, err := g.describe(ctx, token, id)
	return image.row(), err
}

// Search implements Source.
func (g *Glance) Search(ctx context.Context, _ cloud.Caller, token string, query url.Values, page db.Page) (found []catalogdb.Image, more bool, _ error) {
	const partSize = 100
	query = maps.Clone(query)
	if query.Set("limit", strconv.Itoa(min(page.Limit, partSize))); page.Marker != "" {
		query.Set("marker", page.Marker)
	}
	reply, err := remote.Get[struct {
		Images []json.RawMessage
		Next   string
	}](ctx, g.service, "/images?"+query.Encode(), remote.As(token))
	for _, encoded := range reply.Images {
		image, decodeErr := g.decode(encoded)
		found, err = append(found, image.row()), cmp.Or(err, decodeErr)
	}
	return found, reply.Next != "" && len(found) > 0 && len(found) < page.Limit, err
}

// Resolve implements Source.
func (g *Glance) Resolve(ctx context.Context, _ cloud.Caller, token, id string) (cloud.Image, error) {
	theirs, err := g.describe(ctx, token, id)
	if err != nil {
		return cloud.Image{}, fault.AsInvalid(err)
	}
	if theirs.Status != Active {
		return cloud.Image{}, fault.New(fault.Invalid, "Image %s is not active: its status is %s.", id, theirs.Status)
	}
	if err := checkFormats(theirs.DiskFormat, theirs.ContainerFormat); err != nil {
		return cloud.Image{}, fault.New(fault.Invalid, "Image %s cannot be used: %v.", id, err)
	}
	if err := checkPropertyBytes(new(theirs.row()), 0); err != nil {
		return cloud.Image{}, fault.New(fault.Invalid, "Image %s cannot be used. %v", id, err)
	}
	select {
	case <-ctx.Done():
		return cloud.Image{}, ctx.Err()
	case result := <-g.copying.DoChan(id, func() (any, error) { return g.hold(token, id, theirs) }):
		ours := result.Val.(catalogdb.Image)
		ours.MinRAMMiB, ours.MinDiskGiB, ours.Properties = theirs.MinRAM, theirs.MinDisk, theirs.properties
		return ours.Copy(), result.Err
	}
}

// hold makes sure that the store has the image. A copy keeps Glance's digests in its name.
func (g *Glance) hold(token, id string, theirs glanceImage) (catalogdb.Image, error) {
	ctx, database := g.alive, g.store.db
	digests := fmt.Sprintf("%s %d %.32s %.128s", theirs.DiskFormat, theirs.Size, theirs.Checksum, theirs.HashValue)
	ours, err := db.One[catalogdb.Image](database.Read(ctx).Where("id = ?", id), nil)
	switch {
	case err != nil:
		return ours, err
	case ours.ID != "" && ours.Visibility != copied && ours.MD5 != theirs.Checksum:
		return ours, fault.New(fault.Conflict, "The built-in catalogue, from before Glance was set up, has another image with ID %s.", id)
	case ours.ID != "" && (ours.Visibility != copied || ours.Name == digests) && g.store.hasFile(ours):
		return ours, database.Tx(ctx, func(tx *gorm.DB) error { return db.Update(tx, &ours, "updated_at") })
	}
	if err := g.evict(ctx, id); err != nil {
		return ours, err
	}
	ours = catalogdb.Image{
		ID: id, Name: digests, Visibility: copied, Status: Active, ContainerFormat: theirs.ContainerFormat,
		DiskFormat: theirs.DiskFormat, GrantKey: rand.Text(),
	}
	err = g.copy(ctx, token, &ours, theirs)
	return ours, err
}

func (g *Glance) copy(ctx context.Context, token string, ours *catalogdb.Image, theirs glanceImage) error {
	if err := g.store.CheckSize(theirs.Size); err != nil {
		return err
	}
	downloading, cancel := context.WithCancel(ctx)
	defer cancel()
	body, err := g.service.Open(downloading, "/images/"+ours.ID+"/file", remote.As(token))
	if err != nil {
		return fault.AsInvalid(err)
	}
	defer func() { _ = body.Close() }()
	stalled := time.AfterFunc(stallTimeout, cancel)
	defer stalled.Stop()
	strong := sha512.New()
	return g.store.store(ctx, ours, io.TeeReader(download{body, stalled, g.service}, strong), func(tx *gorm.DB) error {
		got := map[string]string{"sha512": hex.EncodeToString(strong.Sum(nil)), "sha256": ours.SHA256}[theirs.HashAlgo]
		if got != "" && got != theirs.HashValue || theirs.Checksum != "" && theirs.Checksum != ours.MD5 {
			return g.service.Unavailable(fmt.Errorf("the file of image %s does not match its checksum", ours.ID))
		}
		return errors.Join(tx.Where("id = ? AND visibility = ?", ours.ID, copied).Delete(&catalogdb.Image{}).Error, db.Insert(tx, ours, nil))
	})
}

// download puts off the stall timer while bytes come, and blames Glance when they stop.
type download struct {
	body    io.Reader
	stalled *time.Timer
	service *remote.Service
}

func (d download) Read(into []byte) (int, error) {
	n, err := d.body.Read(into)
	d.stalled.Reset(stallTimeout)
	if err != nil && !errors.Is(err, io.EOF) {
		err = d.service.Unavailable(err)
	}
	return n, err
}

// evict deletes the copies that no server needs and that have not been used lately, and any stale one of the image given.
func (g *Glance) evict(ctx context.Context, id string) error {
	err := g.store.db.Tx(ctx, func(tx *gorm.DB) error {
		stale, err := db.One[catalogdb.Image](db.Locked(tx).Where("visibility = ? AND id = ?", copied, id), nil)
		if err != nil || stale.ID == "" {
			return err
		}
		return errors.Join(tx.Delete(&stale).Error, durable.Remove(g.store.path(stale)))
	})
	return errors.Join(err, g.store.dropUnneeded(ctx, "visibility = ? AND updated_at < ?", copied, db.Now().Add(-copyLife)))
}
