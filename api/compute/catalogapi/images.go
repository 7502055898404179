package catalogapi

import (
	"cmp"
	"net/http"
	"net/url"
	"strings"

	"github.com/ferry/ferry/api/compute/nova"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/images"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/catalogdb"
	"github.com/ferry/ferry/internal/demand"
)

// addImages adds the routes of Nova's proxy to the Image API.
func (a *api) addImages(add nova.AddRouteFunc) {
	add(rest.Get, "/images", rest.Reader, nova.Before(36, nova.Listing(demand.ImageProxy, listImages(a, summariseImage))))
	add(rest.Get, "/images/detail", rest.Reader,
		nova.Before(36, nova.Listing(demand.ImageProxy, listImages(a, viewImage))))
	add(rest.Get, "/images/{image}", rest.Reader, nova.Before(36, a.showImage))
	// Nova answers 404, not 405, to a delete with a blank id.
	add(rest.Delete, "/images", rest.Member, nova.Before(36, a.deleteImage))
	add(rest.Delete, "/images/{image}", rest.Member, nova.Before(36, a.deleteImage))
	add(rest.Get, "/images/{image}/metadata", rest.Reader, nova.Before(39, a.showImageMetadata))
	add(rest.Post, "/images/{image}/metadata", rest.Member, nova.Before(39, a.setImageMetadata(false)))
	add(rest.Put, "/images/{image}/metadata", rest.Member, nova.Before(39, a.setImageMetadata(true)))
	add(rest.Get, "/images/{image}/metadata/{key:.+}", rest.Reader, nova.Before(39, a.showImageMetadata))
	add(rest.Put, "/images/{image}/metadata/{key:.+}", rest.Member, nova.Before(39, a.setImageMetadataItem))
	add(rest.Delete, "/images/{image}/metadata/{key:.+}", rest.Member, nova.Before(39, a.deleteImageMetadataItem))
}

type imageView struct {
	nova.SummaryView
	Status   string            `json:"status"`
	Progress int               `json:"progress"`
	MinRAM   int64             `json:"minRam"`
	MinDisk  int64             `json:"minDisk"`
	Size     int64             `json:"OS-EXT-IMG-SIZE:size"`
	Metadata map[string]string `json:"metadata"`
	Created  string            `json:"created"`
	Updated  string            `json:"updated"`
	Server   *imageServer      `json:"server,omitempty"`
}

// imageServer is the server that an image was made of.
type imageServer struct {
	ID    string      `json:"id"`
	Links []rest.Link `json:"links"`
}

func summariseImage(r *nova.Request, i *catalogdb.Image) nova.SummaryView {
	return nova.SummaryView{ID: i.ID, Name: i.Name, Links: r.Links("images", i.ID)}
}

func viewImage(r *nova.Request, i *catalogdb.Image) imageView {
	status := map[string]string{
		images.Active: "ACTIVE", images.Queued: "SAVING", images.Saving: "SAVING", "killed": "ERROR",
	}[i.Status]
	var server *imageServer
	if id := i.Properties["instance_uuid"]; id != "" {
		server = &imageServer{id, r.Links("servers", id)}
	}
	return imageView{
		SummaryView: summariseImage(r, i),
		Status:      cmp.Or(status, "UNKNOWN"),
		Progress:    map[string]int{images.Queued: 25, images.Saving: 50, images.Active: 100}[i.Status],
		MinRAM:      i.MinRAMMiB,
		MinDisk:     i.MinDiskGiB,
		Size:        i.Size,
		Metadata:    nova.Object(i.Properties),
		Created:     rest.Seconds(i.CreatedAt),
		Updated:     rest.Seconds(i.UpdatedAt),
		Server:      server,
	}
}

// glanceQuery translates Nova's image filters to Glance's.
func glanceQuery(filters url.Values) url.Values {
	query := url.Values{}
	for key := range filters {
		value := filters.Get(key)
		switch key {
		case "name":
			query.Set(key, "eq:"+value)
		case "status":
			query.Set(key,
				cmp.Or(map[string]string{"SAVING": "in:queued,saving", "ERROR": "killed"}[strings.ToUpper(value)],
					strings.ToLower(value)))
		case "changes-since":
			query.Set("updated_at", "gte:"+value)
		case "server":
			query.Set("instance_uuid", nova.IDOf(value))
		case "type", "minRam", "minDisk":
			query.Set(map[string]string{"type": "image_type", "minRam": "min_ram_min", "minDisk": "min_disk_min"}[key], value)
		default:
			if property, isProperty := strings.CutPrefix(key, "property-"); isProperty {
				query.Set(property, value)
			}
		}
	}
	return query
}

func listImages[View any](a *api, view func(*nova.Request, *catalogdb.Image) View) nova.Handler {
	return func(r *nova.Request) (rest.Reply, error) {
		page, err := r.Page()
		if err != nil {
			return rest.Reply{}, err
		}
		return rest.ChunkedPage[catalogdb.Image, View]{
			Key: "images", Marker: func(i *catalogdb.Image) string { return i.ID }, After: r.LinkToNext("images_links"),
			Read: func(page db.Page) ([]catalogdb.Image, bool, error) {
				return a.Images.Search(r.Context(), r.Caller, r.Token(), glanceQuery(r.Query), page)
			},
			Views: func(found []catalogdb.Image) ([]View, error) {
				return rest.Map(found, func(i *catalogdb.Image) View { return view(r, i) }), nil
			},
		}.Reply(r.Request, page)
	}
}

func (a *api) showImage(r *nova.Request) (rest.Reply, error) {
	image, err := a.Images.Describe(r.Context(), r.Caller, r.Token(), r.Var("image"))
	return rest.OK("image", viewImage(r, &image)), err
}

func (a *api) deleteImage(r *nova.Request) (rest.Reply, error) {
	r.SetAuditSubject(r.Var("image"))
	return rest.Empty(http.StatusNoContent), a.Images.Remove(r.Context(), r.Caller, r.Token(), r.Var("image"))
}
