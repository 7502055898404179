package connection

import (
	"net/url"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheDefaultURIFindsAModularDaemon(t *testing.T) {
	defer func(dir string) { socketDir = dir }(socketDir)
	socketDir = t.TempDir()
	legacy, modular := filepath.Join(socketDir, "libvirt-sock"), filepath.Join(socketDir, "virtqemud-sock")
	socketOf := func(text string) string {
		uri, err := url.Parse(text)
		require.NoError(t, err)
		return WithSocket(uri).Query().Get("socket")
	}
	assert.Equal(t, legacy, socketOf("qemu:///system"))
	assert.Equal(t, modular, socketOf("qemu:///system?mode=direct"))

	require.NoError(t, os.WriteFile(modular, nil, 0o600))
	for uri, want := range map[string]string{
		"qemu:///system":                  modular,
		"qemu+unix:///system?mode=auto":   modular,
		"qemu:///system?mode=legacy":      legacy,
		"qemu:///system?socket=/own/sock": "/own/sock",
		"qemu+tcp://127.0.0.1/system":     "",
		"qemu:///session":                 "",
	} {
		assert.Equal(t, want, socketOf(uri), uri)
		assert.Equal(t, want == modular || want == legacy, IsSystemDaemon(uri), uri)
	}
}
