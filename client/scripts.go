package client

import (
	"context"
	"net/http"
	"time"
)

// Script is one version of a catalogue script.
type Script struct {
	Name      string    `json:"name"`
	Version   int64     `json:"version"`
	SHA256    string    `json:"sha256"`
	Size      int64     `json:"size"`
	Author    string    `json:"author"`
	CreatedAt time.Time `json:"created_at"`
	// Content is left out of lists.
	Content []byte `json:"content_base64,omitempty"`
}

// ScriptUpload is the body of a request to add a script.
type ScriptUpload struct {
	Name    string `json:"name"`
	Content []byte `json:"content_base64"`
}

// AddScript stores the next version of a script. If the content equals the latest version's, no version is
// added.
func (c *Client) AddScript(ctx context.Context, name string, content []byte) (Script, error) {
	reply, err := fleetCall[map[string]Script](ctx, c, http.MethodPost,
		nil, ScriptUpload{name, append([]byte{}, content...)}, "scripts")
	return reply["script"], err
}

// Scripts lists every version of every script, oldest first.
func (c *Client) Scripts(ctx context.Context) ([]Script, error) {
	return get[[]Script](ctx, c, ferryService, "/fleet/scripts", "scripts", nil)
}

// Script returns the latest version of NAME, or the one that NAME@VERSION names.
func (c *Client) Script(ctx context.Context, name string) (Script, error) {
	return get[Script](ctx, c, ferryService, pathOf("fleet", "scripts", name), "script", nil)
}

// DeleteScript removes all of a script's versions.
func (c *Client) DeleteScript(ctx context.Context, name string) error {
	return fleetExec(ctx, c, http.MethodDelete, nil, nil, "scripts", name)
}
