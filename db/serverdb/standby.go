package serverdb

import "time"

// StandbyFigures records what a protected server's move made of its standby.
type StandbyFigures struct {
	// Used means that the new copy was built on the standby. Otherwise WhyWhole says why not.
	Used     bool   `json:"used,omitempty"`
	WhyWhole string `json:"why_whole,omitempty"`
	// LeftAt is an instant at which the source still had all of the guest's writes.
	LeftAt time.Time `json:"left_at,omitzero"`
}
