package catalogapi

import (
	"net/http"

	"github.com/ferry/ferry/api/compute/nova"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/images"
	"github.com/ferry/ferry/internal/cloud"
)

func (a *api) showImageMetadata(r *nova.Request) (rest.Reply, error) {
	image, err := a.Images.Describe(r.Context(), r.Caller, r.Token(), r.Var("image"))
	key := r.Var("key")
	if key == "" {
		return rest.OK("metadata", nova.Object(image.Properties)), err
	}
	value, has := image.Properties[key]
	if err == nil && !has {
		err = images.NoProperty(image.ID, key)
	}
	return rest.OK("meta", map[string]string{key: value}), err
}

func (a *api) setImageMetadata(replace bool) nova.Handler {
	return func(r *nova.Request) (rest.Reply, error) {
		body, err := rest.Decode[struct {
			Metadata map[string]string `json:"metadata" is:"required"`
		}](r.Request)
		if err != nil {
			return rest.Reply{}, err
		}
		metadata, err := a.editImageMetadata(r, images.PropertyEdit{Set: body.Metadata, Replace: replace})
		return rest.OK("metadata", nova.Object(metadata)), err
	}
}

func (a *api) setImageMetadataItem(r *nova.Request) (rest.Reply, error) {
	body, err := rest.Decode[struct {
		Meta map[string]string `json:"meta" is:"required"`
	}](r.Request)
	_, has := body.Meta[r.Var("key")]
	if err == nil && (!has || len(body.Meta) != 1) {
		err = rest.Invalid("meta", "it must hold the key that the path names, and no other")
	}
	if err == nil {
		_, err = a.editImageMetadata(r, images.PropertyEdit{Set: body.Meta})
	}
	return rest.OK("meta", body.Meta), err
}

func (a *api) deleteImageMetadataItem(r *nova.Request) (rest.Reply, error) {
	_, err := a.editImageMetadata(r, images.PropertyEdit{Delete: r.Var("key")})
	return rest.Empty(http.StatusNoContent), err
}

func (a *api) editImageMetadata(r *nova.Request, edit images.PropertyEdit) (map[string]string, error) {
	r.SetAuditSubject(r.Var("image"))
	if err := cloud.CheckPairs("metadata", edit.Set); err != nil {
		return nil, err
	}
	image, err := a.Images.Describe(r.Context(), r.Caller, r.Token(), r.Var("image"))
	if err == nil {
		err = edit.Apply(&image)
	}
	// A delete skips the quota, since it must work even when the image is over it.
	if err == nil && edit.Delete == "" {
		err = a.CheckMetadataQuota(r, image.Properties)
	}
	if err != nil {
		return nil, err
	}
	return a.Images.EditProperties(r.Context(), r.Caller, r.Token(), r.Var("image"), edit)
}
