package images

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha512"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/google/uuid"
	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/image/v2/imagedata"
	glance "github.com/gophercloud/gophercloud/v2/openstack/image/v2/images"
	"github.com/gophercloud/gophercloud/v2/pagination"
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
	// glanceCopy is the visibility of a local copy of a Glance image. No user sees such a row.
	glanceCopy = "glance"
	// copyLife is how long a local copy is kept after the last build from it, if no server uses it.
	copyLife     = 7 * 24 * time.Hour
	stallTimeout = time.Minute
)

// Glance is an existing image service. It decides, with the user's own token, who may use an image.
// The file is copied once into the built-in store, where it gets the checks of an upload, and where
// agents, which hold no token, can fetch it.
type Glance struct {
	service *remote.Service
	store   *Catalog
	// copyCtx outlives the request that starts a download. A client that gives up then finds the image copied
	// when it tries again.
	copyCtx context.Context
	copying singleflight.Group
}

// NewGlance returns the image source that the settings name. Its downloads are cancelled when ctx ends.
func NewGlance(ctx context.Context, cfg config.Glance, store *Catalog) (*Glance, error) {
	service, err := remote.New("Glance", cfg.Endpoint, "/v2", cfg.CAFile)
	return &Glance{service: service, store: store, copyCtx: ctx}, err
}

// glanceImage is an image as Glance describes it.
type glanceImage struct{ glance.Image }

// notProperties are Glance's own string fields, which gophercloud leaves among an image's properties.
var notProperties = []string{"os_hash_algo", "os_hash_value", "direct_url", "stores"}

func (i glanceImage) text(key string) string {
	text, _ := i.Properties[key].(string)
	return text
}

func (i glanceImage) row() catalogdb.Image {
	properties := map[string]string{}
	for key, value := range i.Properties {
		if text, isText := value.(string); isText && !slices.Contains(notProperties, key) {
			properties[key] = text
		}
	}
	return catalogdb.Image{
		ID:         i.ID,
		Name:       i.Name,
		Status:     string(i.Status),
		Size:       i.SizeBytes,
		Properties: properties,
		MinRAMMiB:  int64(i.MinRAMMegabytes),
		MinDiskGiB: int64(i.MinDiskGigabytes),
		CreatedAt:  i.CreatedAt,
		UpdatedAt:  i.UpdatedAt,
	}
}

func (g *Glance) describe(ctx context.Context, token, id string) (glanceImage, error) {
	if uuid.Validate(id) != nil || len(id) != len(uuid.Nil.String()) {
		return glanceImage{}, notFound(id)
	}
	image, err := remote.Call(ctx, g.service, token,
		func(ctx context.Context, client *gophercloud.ServiceClient) (*glance.Image, error) {
			return glance.Get(ctx, client, id).Extract()
		})
	if fault.Is(err, fault.NotFound) || fault.Is(err, fault.Forbidden) {
		err = notFound(id)
	}
	return glanceImage{*cmp.Or(image, &glance.Image{})}, err
}

// listQuery passes a caller's filters on to Glance as they are.
type listQuery url.Values

func (q listQuery) ToImageListQuery() (string, error) { return "?" + url.Values(q).Encode(), nil }

// Describe implements Source.
func (g *Glance) Describe(ctx context.Context, _ cloud.Caller, token, id string) (catalogdb.Image, error) {
	image, err := g.describe(ctx, token, id)
	return image.row(), err
}

// Search implements Source.
func (g *Glance) Search(
	ctx context.Context, _ cloud.Caller, token string, query url.Values, page db.Page,
) (found []catalogdb.Image, more bool, _ error) {
	const partSize = 100
	query = maps.Clone(query)
	query.Set("limit", strconv.Itoa(min(page.Limit, partSize)))
	if page.Marker != "" {
		query.Set("marker", page.Marker)
	}
	var next string
	upstream, err := remote.Call(ctx, g.service, token,
		func(ctx context.Context, client *gophercloud.ServiceClient) (first []glance.Image, _ error) {
			err := glance.List(client, listQuery(query)).
				EachPage(ctx, func(_ context.Context, p pagination.Page) (goOn bool, err error) {
					first, err = glance.ExtractImages(p)
					if err == nil {
						next, err = p.NextPageURL()
					}
					return false, err
				})
			return first, err
		})
	for _, image := range upstream {
		found = append(found, glanceImage{image}.row())
	}
	return found, next != "" && len(found) < page.Limit, err
}

// Resolve implements Source.
func (g *Glance) Resolve(ctx context.Context, _ cloud.Caller, token, id string) (cloud.Image, error) {
	upstream, err := g.describe(ctx, token, id)
	if err != nil {
		return cloud.Image{}, fault.AsInvalid(err)
	}
	if string(upstream.Status) != Active {
		return cloud.Image{}, fault.New(fault.Invalid, "Image %s is not active: its status is %s.", id, upstream.Status)
	}
	if err := checkFormats(cloud.DiskFormat(upstream.DiskFormat), upstream.ContainerFormat); err != nil {
		return cloud.Image{}, fault.New(fault.Invalid, "Image %s cannot be used: %v.", id, err)
	}
	if err := checkPropertyBytes(new(upstream.row()), 0); err != nil {
		return cloud.Image{}, fault.New(fault.Invalid, "Image %s cannot be used. %v", id, err)
	}
	select {
	case <-ctx.Done():
		return cloud.Image{}, ctx.Err()
	case result := <-g.copying.DoChan(id, func() (any, error) { return g.ensureCopy(token, id, upstream) }):
		local := result.Val.(catalogdb.Image)
		row := upstream.row()
		local.MinRAMMiB, local.MinDiskGiB, local.Properties = row.MinRAMMiB, row.MinDiskGiB, row.Properties
		return local.Copy(), result.Err
	}
}

// ensureCopy makes sure that the store has the image, and downloads it if not. A copy's Name holds Glance's
// checksums, which show whether the copy is stale.
func (g *Glance) ensureCopy(token, id string, upstream glanceImage) (catalogdb.Image, error) {
	ctx, database := g.copyCtx, g.store.db
	digests := fmt.Sprintf("%s %d %.32s %.128s", upstream.DiskFormat,
		upstream.SizeBytes, upstream.Checksum, upstream.text("os_hash_value"))
	local, err := db.One[catalogdb.Image](database.Read(ctx).Where("id = ?", id), nil)
	switch {
	case err != nil:
		return local, err
	case local.ID != "" && local.Visibility != glanceCopy && local.MD5 != upstream.Checksum:
		return local, fault.New(fault.Conflict,
			"The built-in catalogue, from before Glance was set up, has another image with ID %s.", id)
	case local.ID != "" && (local.Visibility != glanceCopy || local.Name == digests) && g.store.hasFile(local):
		return local, database.Tx(ctx, func(tx *gorm.DB) error { return db.Update(tx, &local, "updated_at") })
	}
	if err := g.evict(ctx, id); err != nil {
		return local, err
	}
	local = catalogdb.Image{
		ID: id, Name: digests, Visibility: glanceCopy, Status: Active, ContainerFormat: upstream.ContainerFormat,
		DiskFormat: cloud.DiskFormat(upstream.DiskFormat), GrantKey: rand.Text(),
	}
	err = g.copy(ctx, token, &local, upstream)
	return local, err
}

func (g *Glance) copy(ctx context.Context, token string, local *catalogdb.Image, upstream glanceImage) error {
	if err := g.store.CheckSize(upstream.SizeBytes); err != nil {
		return err
	}
	downloading, cancel := context.WithCancel(ctx)
	defer cancel()
	body, err := imagedata.Download(downloading, g.service.Client(ctx, token), local.ID).Extract()
	if err != nil {
		return fault.AsInvalid(g.service.Fault(err))
	}
	defer func() { _ = body.Close() }()
	stalled := time.AfterFunc(stallTimeout, cancel)
	defer stalled.Stop()
	sha512Hash := sha512.New()
	content := io.TeeReader(download{body, stalled, g.service}, sha512Hash)
	return g.store.store(ctx, local, content, func(tx *gorm.DB) error {
		got := map[string]string{
			"sha512": hex.EncodeToString(sha512Hash.Sum(nil)), "sha256": local.SHA256,
		}[upstream.text("os_hash_algo")]
		if got != "" && got != upstream.text("os_hash_value") ||
			upstream.Checksum != "" && upstream.Checksum != local.MD5 {
			return g.service.Unavailable(fmt.Errorf("the file of image %s does not match its checksum", local.ID))
		}
		return errors.Join(
			tx.Where("id = ? AND visibility = ?", local.ID, glanceCopy).Delete(&catalogdb.Image{}).Error,
			db.Insert(tx, local, nil),
		)
	})
}

// download resets the stall timer after each read, and reports a read error as Glance being unavailable.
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

// evict deletes any stale copy of the given image. It also deletes the copies that no server needs and that
// have not been used for copyLife.
func (g *Glance) evict(ctx context.Context, id string) error {
	err := g.store.db.Tx(ctx, func(tx *gorm.DB) error {
		stale, err := db.One[catalogdb.Image](db.Locked(tx).Where("visibility = ? AND id = ?", glanceCopy, id), nil)
		if err != nil || stale.ID == "" {
			return err
		}
		return errors.Join(tx.Delete(&stale).Error, durable.Remove(g.store.path(stale)))
	})
	return errors.Join(err,
		g.store.dropUnneeded(ctx, "visibility = ? AND updated_at < ?", glanceCopy, db.Now().Add(-copyLife)))
}
