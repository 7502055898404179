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

// Client trusts the certificates in caFile, or else the system's. With a certFile it shows its own.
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

// Transport is HTTP's default one, trusting as Client does.
func Transport(caFile string) (transport *http.Transport, err error) {
	transport = http.DefaultTransport.(*http.Transport).Clone()
	transport.TLSClientConfig, err = Client(caFile, "", "")
	return transport, err
}

// Pair is a certificate and its key.
type Pair struct {
	CertFile, KeyFile string

	mu sync.Mutex
	// loaded came from the files when they held source.
	loaded *tls.Certificate
	source []byte
}

// Current returns what the files hold. While they do not match, as halfway through a renewal, it
// returns the last pair that did.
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

// Server returns settings that show the pair.
func (p *Pair) Server() (*tls.Config, error) {
	_, err := p.Current()
	return &tls.Config{
		MinVersion:     tls.VersionTLS12,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return p.Current() },
	}, err
}

// Untrusted reports whether err is a peer's certificate failing its check, which waiting does not cure.
func Untrusted(err error) bool {
	_, failed := errors.AsType[*tls.CertificateVerificationError](err)
	return failed
}
