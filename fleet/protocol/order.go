package protocol

import (
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"time"

	"github.com/ferry/ferry/internal/fault"
)

// signingContext is put before the signed bytes, so that an order's signature is valid for nothing else that
// the key signs.
const signingContext = "ferry order 1\x00"

// Order tells one minion to run one job.
type Order struct {
	Job    Job    `json:"job"`
	Minion string `json:"minion"`
	// Expires is the time, by the master's clock, after which the job may no longer start.
	Expires  time.Time     `json:"expires"`
	Timeout  time.Duration `json:"timeout"`
	Function string        `json:"function"`
	Args     [][]byte      `json:"args,omitempty"`
	// Script is the digest of the script to run.
	Script string `json:"script,omitempty"`
	// Pillar is the minion's pillar. It is sent only with a function that reads it.
	Pillar map[string]string `json:"pillar,omitempty"`
	// Cancel stops the job, or keeps it from ever starting.
	Cancel bool `json:"cancel,omitempty"`
}

// Delivery is a master's request to a minion. It holds an Order as the exact bytes that were signed.
type Delivery struct {
	Order     []byte `json:"order"`
	Signature []byte `json:"signature"`
}

// Sign encodes an order and signs all of it.
func Sign(key ed25519.PrivateKey, order Order) (Delivery, error) {
	encoded, err := json.Marshal(order)
	return Delivery{Order: encoded, Signature: ed25519.Sign(key, append([]byte(signingContext), encoded...))}, err
}

// Open returns the order, if master signed it for this minion.
func (d Delivery) Open(master ed25519.PublicKey, minion string) (Order, error) {
	if !ed25519.Verify(master, append([]byte(signingContext), d.Order...), d.Signature) {
		return Order{}, fault.New(fault.Forbidden, "the order does not carry the master's signature")
	}
	var order Order
	if err := json.Unmarshal(d.Order, &order); err != nil {
		return Order{}, fault.New(fault.Invalid, "the order cannot be read: %v", err)
	}
	if order.Minion != minion {
		return Order{}, fault.New(fault.Forbidden, "the order is for %q, not for %s", order.Minion, minion)
	}
	return order, nil
}

// Digest returns a SHA-256 in hex. Orders and requests name a script by its digest.
func Digest(script []byte) string {
	sum := sha256.Sum256(script)
	return hex.EncodeToString(sum[:])
}
