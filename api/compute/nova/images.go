package nova

import "github.com/ferry/ferry/catalog/quotas"

// CheckMetadataQuota holds an image's metadata to the caller's quota of metadata_items, as Nova does below 2.39.
func (a *Base) CheckMetadataQuota(r *Request, metadata map[string]string) error {
	holder := quotas.Holder{ProjectID: r.Caller.ProjectID, UserID: r.Caller.UserID}
	return quotas.Allow(a.DB.Read(r.Context()), holder, quotas.MetadataItems, int64(len(metadata)))
}
