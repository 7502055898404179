package nova

import (
	"cmp"
	"net/http"
)

var faultNames = map[int]string{
	http.StatusBadRequest:            "badRequest",
	http.StatusForbidden:             "forbidden",
	http.StatusNotFound:              "itemNotFound",
	http.StatusMethodNotAllowed:      "badMethod",
	http.StatusConflict:              "conflictingRequest",
	http.StatusRequestEntityTooLarge: "overLimit",
	http.StatusNotImplemented:        "notImplemented",
	http.StatusServiceUnavailable:    "serviceUnavailable",
}

// FaultBody wraps an error's message as Nova and Cinder do.
func FaultBody(status int, message string) any {
	type body struct {
		Code    int    `json:"code"`
		Message string `json:"message"`
	}
	return map[string]body{cmp.Or(faultNames[status], "computeFault"): {status, message}}
}
