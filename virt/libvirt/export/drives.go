package export

import (
	"context"
	"slices"
	"strings"

	lv "github.com/digitalocean/go-libvirt"
)

// WritesTo reports whether QEMU itself says that one of the guest's drives has a file or an image with this name.
func (e *Exporter) WritesTo(ctx context.Context, id, name string) (writes bool, err error) {
	type drive struct{ Inserted struct{ File string } }
	err = e.client.OnDomain(ctx, id, func(conn *lv.Libvirt, domain lv.Domain) error {
		drives, err := call[[]drive](monitor{conn, domain}, "query-block", struct{}{})
		// For an image, File is a JSON object that has the name.
		writes = slices.ContainsFunc(drives, func(d drive) bool { return strings.Contains(d.Inserted.File, name) })
		return err
	})
	return writes, err
}
