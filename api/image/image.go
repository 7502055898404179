// Package image serves the part of Glance's v2 API that adds, lists, changes and removes images. Not for
// import by other programs.
package image

import (
	"cmp"
	_ "embed"
	"encoding/json"
	"fmt"
	"mime"
	"net/http"
	"slices"
	"strings"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/identity"
	"github.com/ferry/ferry/catalog/images"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/catalogdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/demand"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

const prefix = "/image"

type api struct {
	db        *db.DB
	catalog   *images.Catalog
	authority identity.Authority
}

// New returns the API. With an external Glance it serves only the routes by which agents download and upload.
func New(database *db.DB, catalog *images.Catalog, authority identity.Authority, externalGlance bool) rest.API {
	a := &api{database, catalog, authority}
	// These routes are public because their handlers check access themselves. A download takes an agent's grant or
	// a token, and this upload only a grant.
	routes := []rest.Route{
		rest.Get("/v2/images/{id}/file", rest.Public, a.download),
		rest.Put("/v2/images/{id}/saved/{format}", rest.Public, a.uploadSaved),
	}
	if externalGlance {
		return rest.API{Prefix: prefix, Routes: routes}
	}
	return rest.API{Prefix: prefix, AuditBodies: true, Routes: append(slices.Concat(routes, a.memberRoutes()),
		rest.Get("", rest.Public, listVersions),
		rest.Get("/versions", rest.Public, listVersions),
		rest.Get("/v2/schemas/image", rest.Reader, showSchema(imageSchema)),
		rest.Get("/v2/schemas/images", rest.Reader, showSchema(listSchema("images", imageSchema))),
		rest.Get("/v2/images", rest.Reader, a.list),
		rest.Post("/v2/images", rest.Member, a.create),
		rest.Get("/v2/images/{id}", rest.Reader, a.show),
		rest.Patch("/v2/images/{id}", rest.Member, a.update),
		rest.Delete("/v2/images/{id}", rest.Member, a.delete),
		rest.Put("/v2/images/{id}/file", rest.Member, a.upload),
		rest.Post("/v2/images/{id}/actions/deactivate", rest.Member, a.setActive(false)),
		rest.Post("/v2/images/{id}/actions/reactivate", rest.Member, a.setActive(true)),
		rest.Put("/v2/images/{id}/tags/{tag}", rest.Member, a.tag),
		rest.Delete("/v2/images/{id}/tags/{tag}", rest.Member, a.tag),
	)}
}

// imageSchema is what Horizon and the glance command check each image against.
//
//go:embed schema.json
var imageSchema json.RawMessage

func showSchema(schema json.RawMessage) rest.Handler {
	return func(*rest.Request) (rest.Reply, error) { return rest.Reply{Status: http.StatusOK, Body: schema}, nil }
}

func listSchema(name string, item json.RawMessage) json.RawMessage {
	return fmt.Appendf(nil, `{"name": %q, "properties": {%[1]q: {"type": "array", "items": %s}}}`, name, item)
}

// sorts gives the SQL for each of Glance's sort keys.
var sorts = map[string]string{
	"": "ordinal", "created_at": "ordinal", "updated_at": "updated_at", "id": "id", "name": "name", "status": "status",
	"size": "size", "disk_format": "disk_format", "container_format": "container_format",
}

func listVersions(r *rest.Request) (rest.Reply, error) {
	type version struct {
		ID     string      `json:"id"`
		Status string      `json:"status"`
		Links  []rest.Link `json:"links"`
	}
	current := version{"v2.5", "CURRENT", []rest.Link{{Rel: "self", Href: r.Origin + prefix + "/v2/"}}}
	return rest.OK("versions", []version{current}).WithStatus(http.StatusMultipleChoices), nil
}

func (a *api) list(r *rest.Request) (rest.Reply, error) {
	for key := range strings.FieldsFuncSeq(r.Query.Get("sort"), func(c rune) bool { return c == ',' }) {
		key, direction, _ := strings.Cut(key, ":")
		r.Query.Add("sort_key", key)
		r.Query.Add("sort_dir", cmp.Or(direction, "desc"))
	}
	r.Query.Del("sort")
	page, err := r.Page()
	if err == nil {
		page.Sorting, err = r.Sorting(sorts, "desc")
	}
	if err := cmp.Or(err, r.Listing(demand.Images)); err != nil {
		return rest.Reply{}, err
	}
	return rest.ChunkedPage[catalogdb.Image, view]{
		Key: "images", Marker: func(i *catalogdb.Image) string { return i.ID },
		Read: func(page db.Page) ([]catalogdb.Image, bool, error) {
			return a.catalog.Search(r.Context(), r.Caller, "", r.Query, page)
		},
		Views: func(found []catalogdb.Image) ([]view, error) { return rest.Map(found, viewOf), nil },
		After: func(last string) rest.Object {
			after := rest.Object{{Key: "first", Value: "/v2/images"}, {Key: "schema", Value: "/v2/schemas/images"}}
			if last != "" {
				after = append(after, rest.Field{Key: "next", Value: "/v2/images?" + r.QueryAfter(last)})
			}
			return after
		},
	}.Reply(r, page)
}

func (a *api) create(r *rest.Request) (rest.Reply, error) {
	image, err := decodeImage(r)
	if err != nil {
		return rest.Reply{}, err
	}
	if err := a.catalog.Create(r.Context(), r.Caller, &image); err != nil {
		return rest.Reply{}, err
	}
	r.SetAuditSubject(image.ID)
	r.Writer.Header().Set("Location", r.Origin+prefix+"/v2/images/"+image.ID)
	return rest.Reply{Status: http.StatusCreated, Body: viewOf(&image)}, nil
}

func (a *api) show(r *rest.Request) (rest.Reply, error) {
	image, err := images.Get(a.db.Read(r.Context()), r.Caller, r.Var("id"))
	return rest.Reply{Status: http.StatusOK, Body: viewOf(&image)}, err
}

func (a *api) delete(r *rest.Request) (rest.Reply, error) {
	return rest.Empty(http.StatusNoContent), a.catalog.Delete(r.Context(), r.Caller, r.Var("id"))
}

func (a *api) setActive(active bool) rest.Handler {
	return func(r *rest.Request) (rest.Reply, error) {
		return rest.Empty(http.StatusNoContent), a.catalog.SetActive(r.Context(), r.Caller, r.Var("id"), active)
	}
}

func (a *api) upload(r *rest.Request) (rest.Reply, error) {
	// Refuse other content types, or the encoding of a form upload would be stored as part of the disk.
	kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	if kind != rest.OctetStream {
		return rest.Reply{}, fault.New(fault.BadMediaType, "An image's file must be sent with Content-Type: %s.",
			rest.OctetStream)
	}
	content, err := r.Upload()
	if err != nil {
		return rest.Reply{}, err
	}
	err = a.catalog.Upload(r.Context(), r.Caller, r.Var("id"), content, r.ContentLength)
	return rest.Empty(http.StatusNoContent), err
}

// uploadSaved takes the file of an image that is being made of a server's disk.
func (a *api) uploadSaved(r *rest.Request) (rest.Reply, error) {
	image, err := images.RedeemUpload(a.db.Read(r.Context()), r.Var("id"), r.Header.Get(wire.GrantHeader))
	if err != nil {
		return rest.Reply{}, err
	}
	err = a.catalog.UploadSaved(r.Context(), image, cloud.DiskFormat(r.Var("format")), r.AgentUpload(), r.ContentLength)
	return rest.Empty(http.StatusNoContent), err
}

func (a *api) download(r *rest.Request) (rest.Reply, error) {
	image, err := a.downloadable(r)
	if err != nil || !images.HasFile(&image) || image.SHA256 == "" {
		return rest.Empty(http.StatusNoContent), err
	}
	file, err := a.catalog.OpenFile(image)
	if err != nil {
		return rest.Reply{}, err
	}
	defer func() { _ = file.Close() }()
	r.Writer.Header().Set("Content-Type", rest.OctetStream)
	if r.Header.Get("Range") == "" {
		r.Writer.Header().Set("Content-MD5", image.MD5)
	}
	http.ServeContent(r.Writer, r.Request, "", image.UpdatedAt, file)
	return rest.Reply{}, nil
}

func (a *api) downloadable(r *rest.Request) (catalogdb.Image, error) {
	if grant := r.Header.Get(wire.GrantHeader); grant != "" {
		// An agent's download counts against no limit, because an agent fetches only what its tasks need.
		defer r.Detach()
		return images.Redeem(a.db.Read(r.Context()), r.Var("id"), grant)
	}
	if err := r.Authenticate(); err != nil {
		return catalogdb.Image{}, err
	}
	if err := r.Require(rest.Reader); err != nil {
		return catalogdb.Image{}, err
	}
	image, err := images.Get(a.db.Read(r.Context()), r.Caller, r.Var("id"))
	if image.Status == images.Deactivated && !r.Caller.Admin() {
		err = fault.New(fault.Forbidden, "Image %s has been deactivated, so only administrators download it.", image.ID)
	}
	return image, cmp.Or(err, r.CountLongRunning(rest.Downloads))
}
