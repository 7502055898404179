// Package protocol is what a master and a minion say to each other. After mutual TLS the minion
// sends a Hello and gets a Welcome. Only if its key is accepted does the connection go on, as yamux
// streams of one request and one reply each. Fields are only ever added. Not for import by other programs.
package protocol

import (
	"time"

	"github.com/ferry/ferry/internal/cloud/execution"
	"github.com/ferry/ferry/internal/fault"
)

// Hello is a minion's first message on a connection. The minion's key is the one that it used in the TLS
// handshake.
type Hello struct {
	Name    string `json:"name"`
	Cluster string `json:"cluster"`
	Token   string `json:"token,omitempty"`
	// Machine differs between a minion and a clone of it. Process differs between two starts of one minion.
	Machine string `json:"machine"`
	Process string `json:"process"`
}

// Welcome answers a Hello.
type Welcome struct {
	State execution.KeyState `json:"state,omitempty"`
	// Refusal says why the connection ends here; it is empty if it goes on.
	Refusal string `json:"refusal,omitempty"`
	// Now is the master's time. Orders expire by it, whatever the minion's clock says.
	Now time.Time `json:"now"`
}

// Request is what a minion asks of its master. One field is set.
type Request struct {
	Start  *Start  `json:"start,omitempty"`
	Output *Output `json:"output,omitempty"`
	Result *Result `json:"result,omitempty"`
	// Script is the digest of a script that one of the minion's jobs names.
	Script string `json:"script,omitempty"`
}

// Start announces a minion on each new connection.
type Start struct {
	Grains map[string]string `json:"grains"`
}

// Job names a job. Local means that it came through the master's Unix socket, and so is in the master's own
// database.
type Job struct {
	ID    string `json:"id"`
	Local bool   `json:"local,omitempty"`
}

// Output is what a running job has printed since the last Output.
type Output struct {
	Job    Job               `json:"job"`
	Chunks []execution.Chunk `json:"chunks"`
}

// Result ends a job. A reply without an error means that the master has stored it.
type Result struct {
	Job     Job               `json:"job"`
	Outcome execution.Outcome `json:"outcome"`
}

// Reply answers a Request or a Delivery.
type Reply struct {
	Error  *fault.Error `json:"error,omitempty"`
	Script []byte       `json:"script,omitempty"`
}
