// Package selfsigned keeps a host's Ed25519 key with a self-signed certificate. Peers pin the key itself, so
// the certificate never needs renewal.
package selfsigned

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/ferry/ferry/internal/durable"
)

// Load returns the key that is kept at path, and makes it on first use.
func Load(path string) (tls.Certificate, error) {
	encoded, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		encoded, err = create(path)
	}
	if err != nil {
		return tls.Certificate{}, err
	}
	certificate, err := tls.X509KeyPair(encoded, encoded)
	if err != nil {
		return certificate, fmt.Errorf("%s: %w", path, err)
	}
	return certificate, nil
}

// create generates the key. It locks the directory, so that concurrent callers all get the same key.
func create(path string) ([]byte, error) {
	lock := flock.New(filepath.Dir(path), flock.SetFlag(os.O_RDONLY))
	if err := lock.Lock(); err != nil {
		return nil, err
	}
	defer func() { _ = lock.Close() }()
	if encoded, err := os.ReadFile(path); !errors.Is(err, fs.ErrNotExist) {
		return encoded, err
	}
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{NotBefore: time.Now(), NotAfter: time.Now().AddDate(100, 0, 0)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		return nil, err
	}
	key, err := x509.MarshalPKCS8PrivateKey(private)
	if err != nil {
		return nil, err
	}
	encoded := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
	return encoded, durable.WriteFile(path, encoded, 0o600)
}

// Fingerprint is the SHA-256 of a certificate's public key, in hex.
func Fingerprint(certificate *x509.Certificate) string {
	sum := sha256.Sum256(certificate.RawSubjectPublicKeyInfo)
	return hex.EncodeToString(sum[:])
}
