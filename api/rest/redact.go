package rest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	"github.com/ferry/ferry/catalog/audit"
)

var secretKey = regexp.MustCompile(`(?i)pass|secret|token|credential|user_data|private|personality`)

// redactor writes a body for the audit log in one pass, and reads no more of it than the log keeps.
type redactor struct {
	tokens *json.Decoder
	out    strings.Builder
}

// withoutSecrets returns a body for the audit log, with its secrets masked. The body must be valid JSON of
// bounded depth.
func withoutSecrets(body json.RawMessage) string {
	r := &redactor{tokens: json.NewDecoder(bytes.NewReader(body))}
	r.tokens.UseNumber()
	r.value()
	return r.out.String()
}

func (r *redactor) full() bool { return r.out.Len() > 4*audit.MaxDetail }

// value copies the next JSON value to the output. If that is a string it returns the text, so that the caller
// can check a key.
func (r *redactor) value() string {
	token, _ := r.tokens.Token()
	opening, opens := token.(json.Delim)
	text, isText := token.(string)
	if !opens {
		if isText {
			token = fmt.Sprintf("%.*s", audit.MaxDetail, text)
		}
		encoded, _ := json.Marshal(token)
		r.out.Write(encoded)
		return text
	}
	r.out.WriteString(opening.String())
	for separator := ""; r.tokens.More() && !r.full(); separator = "," {
		r.out.WriteString(separator)
		key := r.value()
		if opening == '{' {
			r.member(key)
		}
	}
	if !r.full() {
		closing, _ := r.tokens.Token()
		fmt.Fprint(&r.out, closing)
	}
	return ""
}

// member copies the value of a key, or masks it if the key looks secret or is too long to check quickly. The
// key application_credential is exempt, because the secret inside it has a key of its own.
func (r *redactor) member(key string) {
	r.out.WriteByte(':')
	if len(key) <= audit.MaxDetail && (key == "application_credential" || !secretKey.MatchString(key)) {
		r.value()
		return
	}
	_ = r.tokens.Decode(new(json.RawMessage))
	r.out.WriteString(`"***"`)
}
