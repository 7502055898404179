package connection

import (
	"net/url"
	"os"
	"path/filepath"
	"strings"
)

// socketDir is where a system's daemons listen. It is a variable for tests.
var socketDir = "/run/libvirt"

// WithSocket adds the socket's path to a local system URI that names none. Like libvirt's own client, it
// prefers virtqemud's socket to libvirtd's, which is the only one that go-libvirt knows. Call it for each
// connection, since the daemons may start after the agent.
func WithSocket(uri *url.URL) *url.URL {
	query := uri.Query()
	if !isLocalSystem(uri) || query.Has("socket") {
		return uri
	}
	socket := filepath.Join(socketDir, "virtqemud-sock")
	_, err := os.Stat(socket)
	mode := query.Get("mode")
	if mode == "legacy" || err != nil && mode != "direct" {
		socket = filepath.Join(socketDir, "libvirt-sock")
	}
	query.Del("mode")
	query.Set("socket", socket)
	found := *uri
	found.RawQuery = query.Encode()
	return &found
}

func isLocalSystem(uri *url.URL) bool {
	return (uri.Scheme == "qemu" || uri.Scheme == "qemu+unix") && uri.Host == "" && uri.Path == "/system"
}

// IsSystemDaemon reports whether a URI leads to the daemon that this machine's own services and files
// configure, and not to a private one such as those of `ferry dev`.
func IsSystemDaemon(connectionURI string) bool {
	uri, err := url.Parse(connectionURI)
	return err == nil && isLocalSystem(uri) &&
		strings.TrimPrefix(filepath.Dir(WithSocket(uri).Query().Get("socket")), "/var") == socketDir
}
