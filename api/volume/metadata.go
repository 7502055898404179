package volume

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/ferry/ferry/api/compute/nova"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/volumes"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

// metadataAPI serves the metadata of volumes, or of snapshots.
type metadataAPI struct {
	*api
	kind volumes.Kind
}

func (a *api) metadataRoutes(collection string, kind volumes.Kind) []rest.Route {
	m, path := metadataAPI{a, kind}, collection+"/{id}/metadata"
	return []rest.Route{
		rest.Get(path, rest.Reader, m.list),
		rest.Post(path, rest.Member, m.set(false)),
		rest.Put(path, rest.Member, m.set(true)),
		rest.Get(path+"/{key:.+}", rest.Reader, m.showItem),
		rest.Put(path+"/{key:.+}", rest.Member, m.setItem),
		rest.Delete(path+"/{key:.+}", rest.Member, m.deleteItem),
	}
}

type metadataBody struct {
	Metadata map[string]string `json:"metadata" is:"required"`
}

func etag(metadata map[string]string) string {
	encoded, _ := json.Marshal(nova.Object(metadata)) // Strings always encode.
	return fmt.Sprintf(`"%x"`, sha256.Sum256(encoded))
}

var errChanged = errors.New("the metadata has changed since its ETag was read")

// edit replaces the metadata with what change returns, unless the request's If-Match is out of date.
func (m metadataAPI) edit(
	r *rest.Request, change func(map[string]string) (map[string]string, error), reply func(map[string]string) rest.Reply,
) (rest.Reply, error) {
	edited, err := m.kind.Edit(r.Context(), m.db, r.Caller, r.Var("id"), func(s *volumedb.Stored) (err error) {
		wanted := r.Header.Get("If-Match")
		if wanted != "" && wanted != "*" && !strings.Contains(wanted, strings.Trim(etag(s.Metadata), `"`)) {
			return errChanged
		}
		s.Metadata, err = change(s.Metadata)
		return err
	}, "metadata")
	if errors.Is(err, errChanged) {
		const status = http.StatusPreconditionFailed
		return rest.Reply{Status: status, Body: nova.FaultBody(status, errChanged.Error())}, nil
	}
	return reply(nova.Object(edited.Metadata)), err
}

func (m metadataAPI) list(r *rest.Request) (rest.Reply, error) {
	row, err := m.kind.Get(m.read(r), r.Caller, r.Var("id"))
	if err == nil && r.Version >= 15 {
		r.Writer.Header().Set("ETag", etag(row.Metadata))
	}
	return rest.OK("metadata", nova.Object(row.Metadata)), err
}

func (m metadataAPI) set(replace bool) rest.Handler {
	return func(r *rest.Request) (rest.Reply, error) {
		body, err := rest.Decode[metadataBody](r)
		if err != nil {
			return rest.Reply{}, err
		}
		return m.edit(r, func(old map[string]string) (map[string]string, error) {
			if replace {
				old = nil
			}
			return merged(old, body.Metadata)
		}, func(all map[string]string) rest.Reply { return rest.OK("metadata", all) })
	}
}

func merged(old, more map[string]string) (map[string]string, error) {
	all := volumes.With(old, more)
	return all, volumes.CheckLabels(nil, nil, all)
}

func item(metadata map[string]string, key string) (string, error) {
	value, has := metadata[key]
	if !has {
		return "", fault.New(fault.NotFound, "There is no item with the key %s.", key)
	}
	return value, nil
}

func (m metadataAPI) showItem(r *rest.Request) (rest.Reply, error) {
	row, err := m.kind.Get(m.read(r), r.Caller, r.Var("id"))
	value, itemErr := item(row.Metadata, r.Var("key"))
	return rest.OK("meta", map[string]string{r.Var("key"): value}), cmp.Or(err, itemErr)
}

func checkOneItem(r *rest.Request, field string, given map[string]string) error {
	if _, has := given[r.Var("key")]; !has || len(given) != 1 {
		return rest.Invalid(field, "it must hold the key that the path names, and no other")
	}
	return nil
}

func (m metadataAPI) setItem(r *rest.Request) (rest.Reply, error) {
	body, err := rest.Decode[struct {
		Meta map[string]string `json:"meta" is:"required"`
	}](r)
	if err := cmp.Or(err, checkOneItem(r, "meta", body.Meta)); err != nil {
		return rest.Reply{}, err
	}
	return m.edit(r, func(old map[string]string) (map[string]string, error) { return merged(old, body.Meta) },
		func(map[string]string) rest.Reply { return rest.OK("meta", body.Meta) })
}

func deleteItem(metadata map[string]string, key string) error {
	_, err := item(metadata, key)
	delete(metadata, key)
	return err
}

func (m metadataAPI) deleteItem(r *rest.Request) (rest.Reply, error) {
	return m.edit(r, func(old map[string]string) (map[string]string, error) { return old, deleteItem(old, r.Var("key")) },
		func(map[string]string) rest.Reply { return rest.Empty(http.StatusOK) })
}

// maxImageMetadata leaves room for an image's own fields beside its properties.
const maxImageMetadata = 2 * volumes.MaxMetadata

func (a *api) setImageMetadata(r *rest.Request, args metadataBody) (rest.Reply, error) {
	volume, err := a.editVolume(r, "image_metadata", func(v *volumedb.Stored) error {
		v.ImageMetadata = volumes.With(v.ImageMetadata, args.Metadata)
		if len(v.ImageMetadata) > maxImageMetadata {
			return fault.New(fault.TooLarge, "A volume may have at most %d items of image metadata.", maxImageMetadata)
		}
		return cloud.CheckPairs("metadata", args.Metadata)
	})
	return rest.OK("metadata", volume.ImageMetadata), err
}

type keyArgs struct {
	Key string `json:"key" is:"required"`
}

func (a *api) unsetImageMetadata(r *rest.Request, args keyArgs) (rest.Reply, error) {
	_, err := a.editVolume(r, "image_metadata",
		func(v *volumedb.Stored) error { return deleteItem(v.ImageMetadata, args.Key) })
	return rest.Empty(http.StatusOK), err
}

func (a *api) showImageMetadata(r *rest.Request, _ noArgs) (rest.Reply, error) {
	volume, err := a.volume(r)
	return rest.OK("metadata", nova.Object(volume.ImageMetadata)), err
}
