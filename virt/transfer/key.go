package transfer

import (
	"crypto/tls"
	"fmt"

	"github.com/ferry/ferry/internal/selfsigned"
)

// pinnedTLSConfig trusts only the key that has the given fingerprint.
func pinnedTLSConfig(want string) *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13, NextProtos: []string{protocol}, DynamicRecordSizingDisabled: true,
		InsecureSkipVerify: true, // there is no authority to ask; VerifyConnection does the checking
		VerifyConnection: func(state tls.ConnectionState) error {
			if got := selfsigned.Fingerprint(state.PeerCertificates[0]); got != want {
				return &RefusedError{fmt.Sprintf("the destination's key has fingerprint %s, not %s", got, want)}
			}
			return nil
		},
	}
}
