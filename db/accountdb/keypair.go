package accountdb

import "time"

// Keypair is a user's public key. A private key is never stored.
type Keypair struct {
	ID          int64
	UserID      string
	Name        string
	Type        string
	PublicKey   string
	Fingerprint string
	CreatedAt   time.Time
}
