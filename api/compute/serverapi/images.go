package serverapi

import (
	"cmp"
	"encoding/json"
	"net/http"

	"github.com/google/uuid"

	"github.com/ferry/ferry/api/compute/nova"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/images"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

type imageArgs struct {
	Name     string            `json:"name" is:"required"`
	Metadata map[string]string `json:"metadata"`
}

type backupImageArgs struct {
	imageArgs
	Type     string   `json:"backup_type" is:"required"`
	Rotation rest.Int `json:"rotation" is:"required,min=0,max=2147483647"`
}

func parseImageRequest(r *nova.Request, action string, encoded json.RawMessage) (_ wire.ImageRequest, err error) {
	request := wire.ImageRequest{ServerRequest: serverRequest(r), ImageID: uuid.NewString()}
	var args backupImageArgs
	if action == string(operation.CreateBackupImage.Action) {
		args, err = rest.Parse[backupImageArgs](action, encoded)
		request.Rotation = &wire.Rotation{Type: args.Type, Keep: int(args.Rotation)}
	} else {
		args.imageArgs, err = rest.Parse[imageArgs](action, encoded)
	}
	request.Name, request.Metadata = args.Name, args.Metadata
	return request, cmp.Or(err, request.Validate())
}

// saveImage serves createImage and createBackup.
func (a *api) saveImage(r *nova.Request, action string, encoded json.RawMessage) (rest.Reply, error) {
	if _, external := a.Images.(*images.Glance); external {
		return a.notSupported(action + " with an external Glance, which would need the user's token for as long " +
			"as the upload takes; `ferry snapshot` and `ferry backup` work")(r)
	}
	request, err := parseImageRequest(r, action, encoded)
	if err == nil && r.Version < 39 {
		err = a.CheckMetadataQuota(r, request.Metadata)
	}
	if err == nil {
		err = nova.CallConductor(a.Base, r, wire.SaveImage, request)
	}
	if err != nil {
		return rest.Reply{}, err
	}
	r.SetAuditSubject(request.ServerID)
	if r.Version >= 45 {
		return rest.OK("image_id", request.ImageID).WithStatus(http.StatusAccepted), nil
	}
	if request.Rotation == nil || request.Rotation.Keep > 0 {
		r.Writer.Header().Set("Location", r.Links("images", request.ImageID)[0].Href)
	}
	return rest.Empty(http.StatusAccepted), nil
}
