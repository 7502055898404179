package dashboard

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"html/template"
	"io/fs"
	"net/http"
	"path"
	"strings"
	"sync"
)

// templates maps each page's name to its template, combined with the shared ones. They are parsed on first
// use, because most runs of the binary serve no page.
var templates = sync.OnceValue(func() map[string]*template.Template {
	shared := template.Must(template.New("").Funcs(functions).ParseFS(files, "templates/shared/*.html"))
	names, _ := fs.Glob(files, "templates/*.html")
	byName := map[string]*template.Template{}
	for _, name := range names {
		clone := template.Must(shared.Clone())
		byName[strings.TrimSuffix(path.Base(name), ".html")] = template.Must(clone.ParseFS(files, name))
	}
	return byName
})

// assetVersion changes whenever any asset does, so that browsers can cache assets indefinitely.
var assetVersion = sync.OnceValue(func() string {
	digest := sha256.New()
	names, _ := fs.Glob(files, "assets/*")
	for _, name := range names {
		content, _ := files.ReadFile(name)
		digest.Write(content)
	}
	return fmt.Sprintf("%.6x", digest.Sum(nil))
})

func serveAsset(w http.ResponseWriter, r *http.Request) {
	if r.URL.Query().Get("v") == assetVersion() {
		w.Header().Set("Cache-Control", "max-age=31536000, immutable")
	}
	http.ServeFileFS(w, r, files, "assets/"+r.PathValue("name"))
}

// render executes one part of a page's template: "frame" for the whole page, or "content" for its content
// alone.
func (d *Dashboard) render(v *pageRequest, name, part string) ([]byte, error) {
	if v.Failure != nil {
		name, v.Title = "failure", http.StatusText(v.Failure.Status)
	}
	var html bytes.Buffer
	if err := templates()[name].ExecuteTemplate(&html, part, v); err != nil {
		d.options.Log.ErrorContext(v.Context(), "cannot draw a page", "path", v.URL.Path, "error", err)
		return nil, errors.New("the page could not be drawn; the API's log says why")
	}
	return html.Bytes(), nil
}

func (d *Dashboard) respond(w http.ResponseWriter, v *pageRequest, name string) {
	html, err := d.render(v, name, "frame")
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	if problem := cmp.Or(v.Refusal, v.Failure); problem != nil {
		w.WriteHeader(problem.Status)
	}
	_, _ = w.Write(html) // This fails only if the browser has gone.
}
