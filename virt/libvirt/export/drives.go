package export

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	lv "github.com/digitalocean/go-libvirt"
)

// WritesTo reports whether QEMU itself says that one of the guest's drives has a file or an image with this name.
func (e *Exporter) WritesTo(ctx context.Context, id, name string) (writes bool, err error) {
	type drive struct{ Inserted struct{ File string } }
	err = e.client.OnDomain(ctx, id, func(conn *lv.Libvirt, domain lv.Domain) error {
		drives, err := call[[]drive](monitor{conn, domain}, "query-block", struct{}{})
		writes = slices.ContainsFunc(drives, func(d drive) bool { return strings.Contains(topOf(d.Inserted.File), name) })
		return err
	})
	return writes, err
}

// blockOptions are those parts of a node's options that lead to its own data, and not to its backing files.
type blockOptions struct {
	File            *blockOptions
	Filename, Image string
}

// topOf returns the path or the image in QEMU's name for a drive. That name is a JSON object for an image in Ceph, and
// for a layer whose header has another backing file than it was given. The object then names the lower layers too.
func topOf(file string) string {
	text, isJSON := strings.CutPrefix(file, "json:")
	if !isJSON {
		return file
	}
	var node blockOptions
	_ = json.Unmarshal([]byte(text), &node) // What cannot be read names nothing.
	for node.File != nil {
		node = *node.File
	}
	return node.Filename + node.Image
}
