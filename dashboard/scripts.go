package dashboard

import (
	"bytes"
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/ferry/ferry/client"
)

// latestScripts returns the latest version of each script, sorted by name.
func latestScripts(v *pageRequest) ([]client.Script, error) {
	versions, err := v.api.Scripts(v.Context())
	latest := map[string]client.Script{}
	for _, s := range versions {
		if s.Version > latest[s.Name].Version {
			latest[s.Name] = s
		}
	}
	return slices.SortedFunc(maps.Values(latest), func(a, b client.Script) int {
		return cmp.Compare(a.Name, b.Name)
	}), err
}

func showScripts(v *pageRequest) (any, error) {
	v.Title = "Scripts"
	scripts, err := latestScripts(v)
	shown, pageErr := slicePage(v, "from", pageSize, scripts)
	return shown, cmp.Or(err, pageErr)
}

type scriptPage struct {
	client.Script
	Text string
	// Editable is false for content that a browser's text field would change.
	Editable bool
	Versions []client.Script
	// Latest is the version that a save expects to follow, or 0 for a new script.
	Latest int64
}

func versionsOf(v *pageRequest, name string) (versions []client.Script, latest int64, err error) {
	versions, err = v.api.Scripts(v.Context())
	versions = slices.DeleteFunc(versions, func(s client.Script) bool { return s.Name != name })
	if len(versions) > 0 {
		latest = versions[len(versions)-1].Version
	}
	return versions, latest, err
}

func showScript(v *pageRequest) (any, error) {
	p := scriptPage{Editable: true, Text: "#!/bin/sh\nset -eu\n"}
	var err error
	v.Title = "New script"
	if v.PathValue("name") != "" {
		p.Script, err = v.api.Script(v.Context(), v.PathValue("name"))
		if err != nil {
			return nil, err
		}
		v.Title, p.Text = p.Name, string(p.Content)
		p.Editable = utf8.Valid(p.Content) && !bytes.ContainsAny(p.Content, "\r\x00")
		p.Versions, p.Latest, err = versionsOf(v, p.Name)
	}
	if v.PostForm.Has("content") {
		p.Text = v.Field("content")
	}
	return p, err
}

var scriptActions = map[string]action{
	"save": saveScript,
	"delete": func(v *pageRequest) (string, error) {
		return "/commands/scripts", v.api.DeleteScript(v.Context(), v.Field("name"))
	},
}

// saveScript does not let one person's text silently replace what another has saved meanwhile.
func saveScript(v *pageRequest) (string, error) {
	name := strings.TrimSpace(v.Field("name"))
	seen, seenErr := v.intField("latest")
	_, latest, err := versionsOf(v, name)
	err = cmp.Or(seenErr, err)
	switch {
	case err != nil:
		return "", err
	case seen == 0 && latest > 0:
		return "", refuse(http.StatusConflict, "There is a script %s already. Choose another name, or edit that one.", name)
	case latest > int64(seen):
		return "", refuse(http.StatusConflict,
			"Version %d was saved while you edited. Save again to follow it with your text.", latest)
	}
	_, err = v.api.AddScript(v.Context(), name, []byte(v.Field("content")))
	return link("commands", "scripts", name), err
}
