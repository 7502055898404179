package backupstore

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"filippo.io/age"

	"github.com/ferry/ferry/internal/config"
)

// key encrypts each object as an age file of its own.
type key struct {
	identity  age.Identity
	recipient age.Recipient
}

// loadKey returns nil if path is "". Its errors never quote the file.
func loadKey(path string) (*key, error) {
	if path == "" {
		return nil, nil
	}
	text, err := config.ReadText(path)
	if err != nil {
		return nil, fmt.Errorf("backup.key_file: %w", err)
	}
	if identities, _ := age.ParseIdentities(bytes.NewReader(text)); len(identities) == 1 {
		switch identity := identities[0].(type) {
		case *age.X25519Identity:
			return &key{identity, identity.Recipient()}, nil
		case *age.HybridIdentity:
			return &key{identity, identity.Recipient()}, nil
		}
	}
	return nil, fmt.Errorf("backup.key_file: %s must hold exactly one secret key, as age-keygen writes it", path)
}

// encryptedLimit is enough of an age file to decrypt its first n bytes: the header, and whole chunks with their tags.
func encryptedLimit(n int) int {
	const header, chunk, tag = 4 << 10, 64 << 10, 16
	return header + (n+chunk-1)/chunk*(chunk+tag)
}

// encrypt uses spare for the result if that is large enough.
func (k *key) encrypt(spare, data []byte) ([]byte, error) {
	out := bytes.NewBuffer(spare[:0])
	w, err := age.Encrypt(out, k.recipient)
	if err != nil {
		return nil, err
	}
	_, err = w.Write(data)
	err = errors.Join(err, w.Close())
	return out.Bytes(), err
}

// decrypt returns a file's first bytes, up to limit. It writes them over the part of the file that it has read.
func (k *key) decrypt(file []byte, limit int) ([]byte, error) {
	into := file[:min(limit, len(file))]
	r, err := age.Decrypt(bytes.NewReader(file), k.identity)
	// io.ReadFull would not tell a file that ends early from one that was cut short.
	filled := 0
	for err == nil && filled < len(into) {
		var n int
		n, err = r.Read(into[filled:])
		filled += n
		if err == io.EOF { //nolint:errorlint // A wrapped EOF means that the file was cut short.
			return into[:filled], nil
		}
	}
	return into[:filled], err
}

func (k *key) opens(file []byte) bool {
	_, err := age.Decrypt(bytes.NewReader(file), k.identity)
	return err == nil
}
