package export

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestADrivesTopIsNeverOneOfItsLowerLayers(t *testing.T) {
	for file, top := range map[string]string{
		"/i/root.1.qcow2": "/i/root.1.qcow2",
		`json:{"driver": "raw", "file": {"pool": "ferry", "image": "ferry-volume-1", "driver": "rbd"}}`: "ferry-volume-1",
		`json:{"backing": {"driver": "qcow2", "file": {"driver": "file", "filename": "/i/root.qcow2"}},
			"driver": "qcow2", "file": {"driver": "file", "filename": "/i/root.1.qcow2"}}`: "/i/root.1.qcow2",
	} {
		assert.Equal(t, top, topOf(file))
	}
}
