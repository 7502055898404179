// Package fault is the error type that crosses process boundaries. A fault has a kind, which decides its HTTP
// status and whether it is retried. It has one message for owners and another for administrators.
package fault

import (
	"errors"
	"fmt"
)

// Kind classifies a fault. The values are stored and sent, so they never change.
type Kind string

// The kinds of fault.
const (
	Invalid         Kind = "invalid"
	Unauthenticated Kind = "unauthenticated"
	Forbidden       Kind = "forbidden"
	NotFound        Kind = "not_found"
	Conflict        Kind = "conflict"
	TooLarge        Kind = "too_large"
	NoSpace         Kind = "no_space"
	TooMany         Kind = "too_many"
	NotAllowed      Kind = "method_not_allowed"
	NotAcceptable   Kind = "not_acceptable"
	BadMediaType    Kind = "bad_media_type"
	NotImplemented  Kind = "not_implemented"
	NoHost          Kind = "no_host"
	Refused         Kind = "refused"     // a destination cannot take the server; another might
	Silent          Kind = "silent"      // a host did not answer in time
	WrittenOff      Kind = "written_off" // a silent host was forced down, which asserts that it is powered off
	Stale           Kind = "stale"       // a later task has overtaken this one
	Cancelled       Kind = "cancelled"   // somebody asked for the work to be undone
	Unavailable     Kind = "unavailable" // the outcome is unknown: try again
	Internal        Kind = "internal"
)

// Error is a classified failure.
type Error struct {
	Kind Kind `json:"kind"`
	// Message is safe for a server's owner: it names no host, path or address.
	Message string `json:"message"`
	// Detail, when set, is what an administrator reads instead.
	Detail string `json:"detail,omitempty"`
}

// New returns a fault whose message anybody may read.
func New(kind Kind, format string, args ...any) *Error {
	return &Error{Kind: kind, Message: fmt.Sprintf(format, args...)}
}

// Hide returns a fault that shows its cause to administrators only.
func Hide(kind Kind, message string, cause error) *Error {
	return &Error{Kind: kind, Message: message, Detail: message + ": " + cause.Error()}
}

// WithDetail returns a copy that has a different message for administrators.
func (e *Error) WithDetail(format string, args ...any) *Error {
	return &Error{Kind: e.Kind, Message: e.Message, Detail: fmt.Sprintf(format, args...)}
}

// For returns the message for an administrator or for an owner.
func (e *Error) For(admin bool) string {
	if admin && e.Detail != "" {
		return e.Detail
	}
	return e.Message
}

func (e *Error) Error() string { return e.For(true) }

// From classifies any error. Text that was wrapped around a fault is for administrators only,
// and an error that holds no fault is Internal.
func From(err error) *Error {
	if err == nil {
		return nil
	}
	var f *Error
	if !errors.As(err, &f) {
		return Hide(Internal, "an unexpected error occurred", err)
	}
	if text := err.Error(); text != f.Error() {
		return f.WithDetail("%s", text)
	}
	return f
}

// Is reports whether err holds a fault of the given kind.
func Is(err error, kind Kind) bool {
	var f *Error
	return errors.As(err, &f) && f.Kind == kind
}

// AsInvalid turns NotFound into Invalid. Use it when the missing resource is named in a request's body rather
// than in its path.
func AsInvalid(err error) error {
	if Is(err, NotFound) {
		return &Error{Kind: Invalid, Message: From(err).Message}
	}
	return err
}
