package backupstore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"strings"
	"syscall"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"gopkg.in/ini.v1"

	"github.com/ferry/ferry/internal/config"
)

// bucket is a backend in S3. Every object is small enough for one request, so no upload is ever left unfinished.
type bucket struct {
	client       minio.Core
	name, prefix string
}

func (s *Store) openBucket() (backend, error) {
	keys, err := loadCredentials(s.cfg.CredentialsFile)
	if err != nil {
		return nil, fmt.Errorf("backup.s3_credentials_file: %w", err)
	}
	transport, err := s.transport()
	if err != nil {
		return nil, fmt.Errorf("backup.s3_cafile: %w", err)
	}
	endpoint, err := url.Parse(s.cfg.Endpoint)
	if err != nil {
		return nil, err
	}
	client, err := minio.New(endpoint.Host, &minio.Options{
		Creds: keys, Secure: endpoint.Scheme == "https", Region: s.cfg.Region, Transport: transport, MaxRetries: 4,
	})
	name, prefix, _ := s.cfg.S3()
	return bucket{minio.Core{Client: client}, name, prefix}, err
}

// loadCredentials takes the keys from that file and nowhere else. Its errors never quote the file.
func loadCredentials(path string) (*credentials.Credentials, error) {
	text, err := config.ReadText(path)
	if err != nil {
		return nil, err
	}
	if file, err := ini.LoadSources(ini.LoadOptions{IgnoreInlineComment: true}, text); err == nil {
		value := func(name string) string { return file.Section("default").Key(name).Value() }
		if id, secret := value("aws_access_key_id"), value("aws_secret_access_key"); id != "" && secret != "" {
			return credentials.NewStaticV4(id, secret, value("aws_session_token")), nil
		}
	}
	return nil, fmt.Errorf("%s must have a section [default] with aws_access_key_id and aws_secret_access_key", path)
}

// classify adds the backend's errors to those of S3.
func (b bucket) classify(key string, err error) error {
	if err == nil {
		return nil
	}
	switch answer := minio.ToErrorResponse(err); {
	case answer.Code == "NoSuchKey":
		err = fs.ErrNotExist
	case answer.StatusCode == http.StatusInsufficientStorage || strings.Contains(answer.Code, "QuotaExceeded"):
		err = fmt.Errorf("%w: %w", syscall.ENOSPC, err)
	case answer.StatusCode == http.StatusForbidden:
		err = fmt.Errorf("%w: %w", fs.ErrPermission, err)
	}
	return fmt.Errorf("s3://%s/%s%s: %w", b.name, b.prefix, key, err)
}

// create leaves the bucket, with its policies, to the operator.
func (bucket) create(context.Context) error { return nil }

func (bucket) flush(context.Context, string) error { return nil }

// put signs the digest of the whole object, so that the service can refuse one that changed on the way.
func (b bucket) put(ctx context.Context, key string, data []byte) error {
	_, err := b.client.PutObject(ctx, b.name, b.prefix+key, bytes.NewReader(data), int64(len(data)), "", digest(data),
		minio.PutObjectOptions{DisableContentSha256: true})
	return b.classify(key, err)
}

func (b bucket) get(ctx context.Context, key string, limit int, spare []byte) ([]byte, error) {
	var options minio.GetObjectOptions
	if err := options.SetRange(0, int64(limit)-1); err != nil {
		return nil, err
	}
	body, info, _, err := b.client.GetObject(ctx, b.name, b.prefix+key, options)
	if minio.ToErrorResponse(err).StatusCode == http.StatusRequestedRangeNotSatisfiable {
		return nil, nil // The object is empty.
	} else if err != nil {
		return nil, b.classify(key, err)
	}
	defer func() { _ = body.Close() }()
	if info.Size < 0 {
		return nil, b.classify(key, errors.New("the answer has no length"))
	}
	data := sized(spare, int(min(info.Size, int64(limit))))
	_, err = io.ReadFull(body, data)
	return data, b.classify(key, err)
}

func (b bucket) list(ctx context.Context, folder string) (entries []entry, err error) {
	prefix := b.prefix + folder + "/"
	for object := range b.client.ListObjectsIter(ctx, b.name, minio.ListObjectsOptions{Prefix: prefix}) {
		if object.Err != nil {
			return nil, b.classify(folder, object.Err)
		} else if len(entries) == maxListing {
			return nil, errLongListing
		}
		if name := strings.Trim(strings.TrimPrefix(object.Key, prefix), "/"); name != "" {
			entries = append(entries, entry{name, object.Size, object.LastModified})
		}
	}
	// The iterator ends without an error when ctx does, and half a listing would make data look unused.
	return entries, ctx.Err()
}

func (b bucket) remove(ctx context.Context, key string) error {
	return b.classify(key, b.client.RemoveObject(ctx, b.name, b.prefix+key, minio.RemoveObjectOptions{}))
}
