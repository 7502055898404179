package config

import (
	"errors"
	"net/url"
	"path"
	"path/filepath"
	"regexp"
	"strings"
)

// Backup is the [backup] section. Conductors and agents must agree on it.
type Backup struct {
	Store           string   `toml:"store"`
	KeyFile         string   `toml:"key_file"`
	Timeout         Duration `toml:"timeout"`
	Endpoint        string   `toml:"s3_endpoint"`
	Region          string   `toml:"s3_region"`
	CredentialsFile string   `toml:"s3_credentials_file"`
	CAFile          string   `toml:"s3_cafile"`
}

var s3Location = regexp.MustCompile(`^s3://([a-z0-9][a-z0-9.-]{1,61}[a-z0-9])(/[A-Za-z0-9._/-]{0,200})?$`)

// S3 returns the bucket of a store in S3, and the prefix of its keys, which is empty or ends in a slash.
func (b Backup) S3() (bucket, prefix string, ok bool) {
	parts := s3Location.FindStringSubmatch(b.Store)
	if parts == nil {
		return "", "", false
	}
	return parts[1], strings.TrimLeft(path.Clean("/"+parts[2])+"/", "/"), true
}

// validate repeats no value in its messages, because a URL may hold a secret.
func (b Backup) validate() error {
	_, _, s3 := b.S3()
	endpoint, err := url.Parse(b.Endpoint)
	bare := err == nil && endpoint.User == nil && strings.Trim(endpoint.Path, "/")+endpoint.RawQuery == ""
	return errors.Join(
		must(b.Store == "" || s3 || filepath.IsAbs(b.Store),
			"backup.store must be an absolute path, s3://BUCKET or s3://BUCKET/PREFIX"),
		positive("backup.timeout", b.Timeout.Seconds()),
		webURL("backup.s3_endpoint", b.Endpoint),
		must(bare, "backup.s3_endpoint must have only a scheme, a host and a port"),
		must(!s3 || b.Endpoint != "" && b.CredentialsFile != "" && b.Region != "",
			"backup.store is in S3, so it needs backup.s3_endpoint, backup.s3_region and backup.s3_credentials_file"),
		must(s3 || b.Endpoint+b.CredentialsFile+b.CAFile == "",
			"backup.s3_endpoint, backup.s3_credentials_file and backup.s3_cafile need a backup.store that starts with s3://"),
	)
}
