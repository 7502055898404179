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

// withoutSecrets takes valid JSON of bounded depth.
func withoutSecrets(body json.RawMessage) string {
	r := &redactor{tokens: json.NewDecoder(bytes.NewReader(body))}
	r.tokens.UseNumber()
	r.value()
	return r.out.String()
}

func (r *redactor) full() bool { return r.out.Len() > 4*audit.MaxDetail }

// value returns the text of a string.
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
		if key := r.value(); opening == '{' {
			r.member(key)
		}
	}
	if !r.full() {
		closing, _ := r.tokens.Token()
		fmt.Fprint(&r.out, closing)
	}
	return ""
}

// member hides the value of a key that is too long to judge quickly. An application credential's secret has a key of its own.
func (r *redactor) member(key string) {
	r.out.WriteByte(':')
	if len(key) <= audit.MaxDetail && (key == "application_credential" || !secretKey.MatchString(key)) {
		r.value()
		return
	}
	_ = r.tokens.Decode(new(json.RawMessage))
	r.out.WriteString(`"***"`)
}
