package keypairs

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha1" // the fingerprint that Nova shows; nothing here trusts it
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/ferry/ferry/internal/fault"
)

// The types of keypair.
const (
	SSH  = "ssh"
	X509 = "x509"
)

// generate makes RSA keys as Nova does, since old guests know no other kind.
func generate(kind, userID string) (public, private string, err error) {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		return "", "", err
	}
	private = string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)}))
	if kind == X509 {
		template := &x509.Certificate{
			Subject: pkix.Name{CommonName: userID}, NotBefore: time.Now(), NotAfter: time.Now().AddDate(10, 0, 0),
			ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
		}
		certificate, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
		return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})), private, err
	}
	wrapped, err := ssh.NewPublicKey(&key.PublicKey)
	if err != nil {
		return "", "", err
	}
	return strings.TrimSpace(string(ssh.MarshalAuthorizedKey(wrapped))) + " Generated-by-Ferry", private, nil
}

// fingerprint returns a public key's fingerprint. It refuses anything else, such as a private key that was
// pasted by mistake.
func fingerprint(kind, public string) (string, error) {
	if strings.Contains(public, "PRIVATE KEY-----") {
		return "", fault.New(fault.Invalid, "Keypair data is invalid: that is a private key. Give the public one.")
	}
	if kind == X509 {
		block, _ := pem.Decode([]byte(public))
		if block == nil {
			return "", fault.New(fault.Invalid, "Keypair data is invalid: an x509 key must be a certificate in PEM.")
		}
		if _, err := x509.ParseCertificate(block.Bytes); err != nil {
			return "", fault.New(fault.Invalid, "Keypair data is invalid: %v.", err)
		}
		return strings.ReplaceAll(fmt.Sprintf("% x", sha1.Sum(block.Bytes)), " ", ":"), nil
	}
	key, _, _, _, err := ssh.ParseAuthorizedKey([]byte(public))
	if err != nil {
		return "", fault.New(fault.Invalid,
			"Keypair data is invalid: it must be a public key as OpenSSH writes it, such as \"ssh-ed25519 AAAA…\".")
	}
	return ssh.FingerprintLegacyMD5(key), nil
}
