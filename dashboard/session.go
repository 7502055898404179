package dashboard

import (
	"cmp"
	"context"
	"net/http"
	"strings"
	"unicode"

	"github.com/ferry/ferry/client"
)

// tokenCookie holds the user's token itself, so a login outlives this process and works at any other.
const tokenCookie = "ferry_token"

func (d *Dashboard) cookie(r *http.Request, token string) *http.Cookie {
	return &http.Cookie{
		Name:     tokenCookie,
		Value:    token,
		Path:     "/",
		HttpOnly: true,
		Secure:   d.https || r.TLS != nil,
		SameSite: http.SameSiteLaxMode,
	}
}

func (d *Dashboard) resumeSession(v *pageRequest) error {
	cookie, err := v.Cookie(tokenCookie)
	if err != nil {
		return refuse(http.StatusUnauthorized, "Log in first.")
	}
	v.api, v.Account, err = d.options.Site(v.Request).Resume(v.Context(), cookie.Value)
	return err
}

func (d *Dashboard) showLogin(w http.ResponseWriter, r *http.Request, refusal error) {
	refusal = cmp.Or(refusal, parseForm(r, maxFormBytes))
	d.respond(w, &pageRequest{Request: r, Title: "Log in", Refusal: asClientError(refusal)}, "login")
}

func (d *Dashboard) login(w http.ResponseWriter, r *http.Request) {
	if err := parseForm(r, maxFormBytes); err != nil {
		d.showLogin(w, r, err)
		return
	}
	form := r.PostForm
	token, err := logIn(r.Context(), d.options.Site(r), client.Credentials{
		Username: form.Get("user"), Password: form.Get("password"), ProjectName: form.Get("project"),
		UserDomainName: form.Get("domain"), ProjectDomainName: form.Get("domain"),
	})
	if err != nil {
		d.showLogin(w, r, err)
		return
	}
	http.SetCookie(w, d.cookie(r, token))
	// http.Redirect is not used, because it would rewrite the path after localPath has checked it.
	w.Header().Set("Location", localPath(r.Form.Get("next")))
	w.WriteHeader(http.StatusSeeOther)
}

// logIn returns a token. If no project is named it uses the user's default project, or failing that the
// project that has the user's name.
func logIn(ctx context.Context, site client.Site, credentials client.Credentials) (string, error) {
	token, err := site.Login(ctx, credentials)
	if err != nil || credentials.ProjectName != "" {
		return token, err
	}
	_, account, err := site.Resume(ctx, token)
	if err != nil || account.Project != "" {
		return token, err
	}
	credentials.ProjectName = credentials.Username
	return site.Login(ctx, credentials)
}

// localPath returns next if it is a path on this site, and "/" otherwise, so that a login link cannot
// redirect to another site. Browsers read a backslash as a slash, and skip tabs and line breaks.
func localPath(next string) string {
	if !strings.HasPrefix(next, "/") || strings.HasPrefix(next, "//") ||
		strings.Contains(next, `\`) || strings.ContainsFunc(next, unicode.IsControl) {
		return "/"
	}
	return next
}

func (d *Dashboard) logout(w http.ResponseWriter, r *http.Request) {
	expired := d.cookie(r, "")
	expired.MaxAge = -1
	http.SetCookie(w, expired)
	if cookie, err := r.Cookie(tokenCookie); err == nil {
		failure := asClientError(d.options.Site(r).Logout(r.Context(), cookie.Value))
		if failure != nil && failure.Status != http.StatusUnauthorized {
			d.showLogin(w, r,
				refuse(failure.Status, "This browser is logged out, but its token could not be revoked. %s", failure.Message))
			return
		}
	}
	http.Redirect(w, r, "/login", http.StatusSeeOther)
}
