package sim

import (
	"io"
	"maps"
	"os"
	"strings"
)

// layerPrefix begins every simulated layer.
const layerPrefix = `{"simulated":true`

// blocksOfBase returns the blocks of a base image that was made of a simulated server's disk. A simulated guest
// never looks into its base, so a layer over such an image starts with them. Any other file has none.
func blocksOfBase(path string) (map[string]string, error) {
	start := make([]byte, len(layerPrefix))
	if strings.HasSuffix(path, ".img") {
		// A layer may be made before its base has arrived, if its blocks are to come from another host.
		if file, err := os.Open(path); err == nil {
			_, _ = io.ReadFull(file, start) // A shorter file is no layer.
			_ = file.Close()
		}
	}
	inherited := map[string]string{}
	if string(start) != layerPrefix {
		return inherited, nil
	}
	base, err := load[layer](path)
	maps.Copy(inherited, base.Blocks)
	return inherited, err
}
