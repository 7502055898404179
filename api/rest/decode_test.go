package rest

import (
	"bytes"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/catalog/audit"
	"github.com/ferry/ferry/internal/fault"
)

// allFields has a field of each kind, and each tag.
type allFields struct {
	Name   string          `json:"name" is:"required,min=1,max=3"`
	Count  *Int            `json:"count" is:"min=1,max=9"`
	Ratio  Float           `json:"ratio"`
	Flag   Bool            `json:"flag" from:"5"`
	Mode   string          `json:"mode" enum:"a b" before:"7"`
	IP     string          `json:"ip" is:"ipv4"`
	Labels map[string]Text `json:"labels"`
	Data   []byte          `json:"data"`
	Volume json.RawMessage `json:"volume" lacks:"volumes"`
	Parts  []struct {
		Size int `json:"size" is:"required"`
	} `json:"parts" is:"max=2"`
}

func decodeAt(version int, body []byte) (allFields, error) {
	return Decode[allFields](&Request{
		Request: httptest.NewRequest(http.MethodPost, "/", bytes.NewReader(body)),
		Writer:  httptest.NewRecorder(),
		Version: version,
	})
}

var refusals = map[string]string{
	`{}`:                                       "name: it is required",
	`{"name": "🚢🚢🚢🚢"}`:                         "name: it has 4 characters; the limit is 3",
	`{"name": "n", "NAME": "long name"}`:       "NAME: there is no such field",
	`{"name": "n", "count": "10"}`:             "count: it must be between 1 and 9",
	`{"name": "n", "count": 1.5}`:              "count: it must be a whole number",
	`{"name": "n", "ratio": "fast"}`:           "ratio: it must be a number",
	`{"name": "n", "flag": "perhaps"}`:         "flag: it must be true or false",
	`{"name": "n", "mode": "c"}`:               "mode: it must be a or b",
	`{"name": "n", "ip": "1.2.3"}`:             "ip: it must be an IPv4 address",
	`{"name": "n", "labels": {"a": [1]}}`:      "labels.a: it must be a string, not array",
	`{"name": "n", "volume": {"id": 1}}`:       "volume: Ferry does not support volumes",
	`{"name": "n", "parts": [{"size": 1},{}]}`: "parts.1.size: it is required",
}

func TestARequestIsHeldToItsTypesSchema(t *testing.T) {
	for body, cause := range refusals {
		_, err := decodeAt(6, []byte(body))
		require.ErrorContains(t, err, cause, body)
	}
	_, err := decodeAt(4, []byte(`{"name": "n", "flag": true}`))
	require.ErrorContains(t, err, "flag: it needs microversion 2.5 or later")
	_, err = decodeAt(7, []byte(`{"name": "n", "mode": "a"}`))
	require.ErrorContains(t, err, "mode: it is gone from microversion 2.7 on")

	got, err := decodeAt(6,
		[]byte("\ufeff"+
			`{"name": "🚢🚢🚢", "count": "9", "flag": "True", "volume": [ ], "labels": {"a": []}, "labels": {"b": 1}}`))
	require.NoError(t, err)
	assert.Equal(t,
		allFields{Name: "🚢🚢🚢", Count: new(Int(9)), Flag: true, Volume: []byte("[]"), Labels: map[string]Text{"b": "1"}},
		got,
		"of a repeated key, only the value that was judged is read")
}

func FuzzDecode(f *testing.F) {
	for body := range refusals {
		f.Add([]byte(body))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		got, err := decodeAt(6, body)
		if err != nil {
			require.Contains(t, []fault.Kind{fault.Invalid, fault.TooLarge}, fault.From(err).Kind)
			return
		}
		require.NotEmpty(t, got.Name)
		require.True(t, got.Count == nil || *got.Count >= 1 && *got.Count <= 9)
		kept := withoutSecrets(bytes.TrimSpace(bytes.TrimPrefix(body, []byte("\ufeff"))))
		if len(kept) <= 4*audit.MaxDetail { // A longer body is truncated, and so is not valid JSON.
			require.True(t, json.Valid([]byte(kept)), kept)
		}
	})
}
