package dashboard

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/internal/cloud"
)

// pageRequest is one request for a page. Templates get it as their root.
type pageRequest struct {
	*http.Request
	api     *client.Client
	Account client.Account
	Title   string
	// Streaming means that the browser has the page already, so slow parts can be waited for.
	Streaming bool
	Live      bool
	Data      any
	// Failure is shown instead of the page. Refusal is shown on the page, and says why its form was refused.
	Failure, Refusal *client.Error
}

func (v *pageRequest) Admin() bool  { return v.Account.Has(cloud.RoleAdmin) }
func (v *pageRequest) Member() bool { return v.Account.Has(cloud.RoleMember) }
func (v *pageRequest) Fleet() bool  { return v.Account.Has(cloud.RoleFleet) }

// Field returns a value of the form or the query. It turns CRLF, which browsers send for every line break,
// into LF.
func (v *pageRequest) Field(name string) string {
	return strings.ReplaceAll(v.Form.Get(name), "\r\n", "\n")
}

// Under reports whether the page's path starts with a prefix.
func (v *pageRequest) Under(prefix string) bool { return strings.HasPrefix(v.URL.Path, prefix) }

// intField reads a field that holds a whole number. An empty field is 0.
func (v *pageRequest) intField(name string) (int, error) {
	n, err := strconv.ParseUint(cmp.Or(v.Field(name), "0"), 10, 31)
	if err != nil {
		return 0, refuse(http.StatusBadRequest, "%s must be a whole number, which %.40q is not.", name, v.Field(name))
	}
	return int(n), nil
}

func refuse(status int, format string, args ...any) error {
	return &client.Error{Status: status, Message: fmt.Sprintf(format, args...)}
}

// asClientError converts any error to one with an HTTP status. It returns nil for nil.
func asClientError(err error) *client.Error {
	refusal, refused := errors.AsType[*client.Error](err)
	if refused || err == nil {
		return refusal
	}
	return &client.Error{Status: http.StatusBadGateway, Message: "The request got no usable answer: " + err.Error()}
}

// link joins escaped segments, so that a name stays one segment.
func link(segments ...string) string {
	for i := range segments {
		segments[i] = url.PathEscape(segments[i])
	}
	return "/" + strings.Join(segments, "/")
}

func (d *Dashboard) serve(w http.ResponseWriter, r *http.Request, p page) {
	v := &pageRequest{Request: r, Live: p.refresh > 0}
	v.Streaming = v.Live && r.Method == http.MethodGet && r.Header.Get("Accept") == eventStream
	refusal := d.resumeSession(v)
	v.Failure = asClientError(cmp.Or(refusal, parseForm(r, v.formLimit())))
	if v.Streaming {
		d.stream(w, v, p)
		return
	}
	if v.loggedOut() {
		http.Redirect(w, r, "/login?"+url.Values{"next": {r.URL.RequestURI()}}.Encode(), http.StatusSeeOther)
		return
	}
	if v.Failure == nil && r.Method == http.MethodPost && p.actions != nil {
		next, err := v.act(p)
		v.Refusal = asClientError(err)
		if err == nil {
			http.Redirect(w, r, cmp.Or(next, r.URL.RequestURI()), http.StatusSeeOther)
			return
		}
	}
	if v.Failure == nil {
		v.read(p)
	}
	d.respond(w, v, p.template)
}

func (v *pageRequest) formLimit() int64 {
	if v.Fleet() {
		return maxFleetFormBytes
	}
	return maxFormBytes
}

func parseForm(r *http.Request, limit int64) error {
	r.Body = http.MaxBytesReader(nil, r.Body, limit)
	err := r.ParseForm()
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return refuse(http.StatusRequestEntityTooLarge, "The form is larger than %s.", size(limit))
	} else if err != nil {
		return refuse(http.StatusBadRequest, "The form or the query is malformed: %.200v.", err)
	}
	return nil
}

func (v *pageRequest) loggedOut() bool {
	return v.Failure != nil && v.Failure.Status == http.StatusUnauthorized
}

func (v *pageRequest) act(p page) (next string, err error) {
	if do := p.actions[v.PostForm.Get("do")]; do != nil {
		return do(v)
	}
	return "", refuse(http.StatusBadRequest, "This page has no action %.40q.", v.PostForm.Get("do"))
}

func (v *pageRequest) read(p page) {
	var err error
	if p.role == "" || v.Account.Has(p.role) {
		v.Data, err = p.show(v)
	} else {
		err = refuse(http.StatusForbidden, "This page needs the %s role in project %s.", p.role, v.Account.Project)
	}
	v.Failure = asClientError(err)
}
