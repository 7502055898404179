package qemuimg

import (
	"bytes"
	"context"

	"github.com/kdomanski/iso9660"

	"github.com/ferry/ferry/internal/durable"
)

// CreateCD implements virt.DiskTool.
func (Tool) CreateCD(_ context.Context, path, label string, files map[string][]byte) error {
	writer, err := iso9660.NewWriter()
	if err != nil {
		return err
	}
	defer func() { _ = writer.Cleanup() }()
	for name, content := range files {
		if err := writer.AddFile(bytes.NewReader(content), name); err != nil {
			return err
		}
	}
	var image bytes.Buffer
	if err := writer.WriteTo(&image, label); err != nil {
		return err
	}
	// Linux reads ahead, and takes a short disc for a damaged one.
	const padding = 128 << 10
	return durable.WriteFile(path, append(image.Bytes(), make([]byte, padding)...), 0o600)
}
