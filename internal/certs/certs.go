// Package certs makes TLS settings from PEM files. A certificate that is renewed on disk is used from
// the next connection on.
package certs

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"sync"
)

// Client returns TLS settings that trust the certificates in caFile, or the system's if that is "". If
// certFile is set, they also present that client certificate.
func Client(caFile, certFile, keyFile string) (*tls.Config, error) {
	settings := &tls.Config{MinVersion: tls.VersionTLS12}
	if caFile != "" {
		encoded, err := os.ReadFile(caFile)
		if err != nil {
			return nil, err
		}
		settings.RootCAs = x509.NewCertPool()
		if !settings.RootCAs.AppendCertsFromPEM(encoded) {
			return nil, fmt.Errorf("%s holds no PEM certificate", caFile)
		}
	}
	if certFile == "" {
		return settings, nil
	}
	pair := &Pair{CertFile: certFile, KeyFile: keyFile}
	settings.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return pair.Current() }
	_, err := pair.Current()
	return settings, err
}

// Transport returns a copy of the default HTTP transport that trusts caFile, as Client does.
func Transport(caFile string) (transport *http.Transport, err error) {
	transport = http.DefaultTransport.(*http.Transport).Clone()
	transport.TLSClientConfig, err = Client(caFile, "", "")
	return transport, err
}

// Pair is a certificate and its key.
type Pair struct {
	CertFile, KeyFile string

	mu sync.Mutex
	// loaded is the last pair that was valid, and source is the file contents that it was parsed from.
	loaded *tls.Certificate
	source []byte
}

// Current returns the pair that is in the files now. While the certificate and the key do not match, as
// happens halfway through a renewal, it returns the last pair that did.
func (p *Pair) Current() (*tls.Certificate, error) {
	chain, chainErr := os.ReadFile(p.CertFile)
	key, keyErr := os.ReadFile(p.KeyFile)
	p.mu.Lock()
	defer p.mu.Unlock()
	err := cmp.Or(chainErr, keyErr)
	source := slices.Concat(chain, key)
	if err == nil && (p.loaded == nil || !bytes.Equal(source, p.source)) {
		var pair tls.Certificate
		pair, err = tls.X509KeyPair(chain, key)
		if err == nil {
			p.loaded, p.source = &pair, source
		}
	}
	if p.loaded == nil {
		return nil, fmt.Errorf("load %s and %s: %w", p.CertFile, p.KeyFile, err)
	}
	return p.loaded, nil
}

// Server returns TLS settings for a server that presents the pair.
func (p *Pair) Server() (*tls.Config, error) {
	_, err := p.Current()
	return &tls.Config{
		MinVersion:     tls.VersionTLS12,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return p.Current() },
	}, err
}

// Untrusted reports whether err means that a peer's certificate failed verification. A retry will not help.
func Untrusted(err error) bool {
	_, failed := errors.AsType[*tls.CertificateVerificationError](err)
	return failed
}
