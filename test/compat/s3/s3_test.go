//go:build compat

// These tests run the backup store against SeaweedFS, in a network namespace that has only loopback.
package s3_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"filippo.io/age"
	"github.com/google/uuid"
	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/backupstore"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/process"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/services"
)

const (
	address          = "127.0.0.1:8333"
	accessKey        = "ferry"
	secretKey        = "a/secret+key#1"
	bucket, mebibyte = "backups", 1 << 20
)

var weed string

func TestMain(m *testing.M) {
	cache, err := os.UserCacheDir()
	prefix := filepath.Join(cache, "ferry", "seaweedfs")
	weed = filepath.Join(prefix, "bin", "weed")
	if services.Isolated() {
		_, err = process.Run(context.Background(), "ip", "link", "set", "lo", "up")
	} else if _, absent := os.Stat(weed); err == nil && absent != nil {
		_, err = process.Run(context.Background(), "micromamba", "create", "-qy", "-p", prefix,
			"--override-channels", "-c", "conda-forge", "seaweedfs=4")
	}
	if err != nil {
		log.Fatalf("%v (SeaweedFS comes from conda-forge, through micromamba)", err)
	}
	os.Exit(services.RunIsolated(m, syscall.CLONE_NEWNET))
}

func writeFile(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func credentialsFile(t *testing.T, secret string) string {
	return writeFile(t, "[default]\r\naws_access_key_id = "+accessKey+"\r\naws_secret_access_key="+secret+"\r\n")
}

func startSeaweedFS(t *testing.T) (*minio.Client, *process.Child) {
	dir := services.TempDir(t)
	accounts := writeFile(t, apitest.JSONf(`{"identities": [{"name": "ferry", "actions": ["Admin"],
		"credentials": [{"accessKey": %s, "secretKey": %s}]}]}`, accessKey, secretKey))
	cmd := exec.Command(weed, "server", "-dir="+dir, "-ip=127.0.0.1", "-master.telemetry=false", "-s3",
		"-s3.config="+accounts, "-master.volumeSizeLimitMB=256", "-volume.max=32", "-volume.preStopSeconds=0",
		"-filer.localSocket="+dir+"/filer", "-s3.localSocket="+dir+"/s3")
	cmd.Dir = dir
	server, err := process.Start(cmd)
	require.NoError(t, err)
	t.Cleanup(func() { _ = server.Stop(time.Second) })
	client, err := minio.New(address, &minio.Options{Creds: credentials.NewStaticV4(accessKey, secretKey, "")})
	require.NoError(t, err)
	apitest.Until(t, "SeaweedFS makes a bucket", func() bool {
		return services.Listens(address) && client.MakeBucket(t.Context(), bucket, minio.MakeBucketOptions{}) == nil
	})
	return client, server
}

// disk is a disk in memory.
type disk []byte

func (d disk) WriteAt(data []byte, offset int64) (int, error) { return copy(d[offset:], data), nil }

func (d disk) Zero(part backupstore.Extent) error {
	clear(d[part.Offset:][:part.Length])
	return nil
}

// server has a base whose first part is zeros, and a disk whose changes are not tracked.
type server struct {
	t              *testing.T
	id, latest     string
	base, basePath string
	disk           disk
}

func newServer(t *testing.T) *server {
	s := &server{t: t, id: uuid.NewString(), disk: make(disk, 24*mebibyte)}
	s.base = string(make([]byte, 4*mebibyte)) + "base"
	s.basePath = writeFile(t, s.base)
	_, _ = rand.Read(s.disk)
	return s
}

func (s *server) backup(store *backupstore.Store) (result wire.BackupResult, err error) {
	ctx, size := s.t.Context(), int64(len(s.disk))
	base := cloud.Base{
		SHA256: fmt.Sprintf("%x", sha256.Sum256([]byte(s.base))), Format: cloud.Raw, Size: int64(len(s.base)),
	}
	args := wire.BackupArgs{ID: uuid.NewString(), Parent: s.latest, Description: wire.BackupDescription{ServerID: s.id}}
	w, _, err := store.Begin(ctx, args, vm.Machine{Base: base}, nil)
	if err != nil {
		return result, err
	}
	defer w.Close()
	all := func(yield func(backupstore.Extent, error) bool) { yield(backupstore.Extent{Length: size}, nil) }
	if err = w.AddBase(ctx, func() (string, error) { return s.basePath, nil }); err == nil {
		err = w.AddDisk(ctx, vm.RootDisk, backupstore.Source{ReaderAt: bytes.NewReader(s.disk), Size: size, Data: all})
	}
	if err == nil {
		result, err = w.Commit(ctx, time.Now(), false)
	}
	if err == nil {
		s.latest = args.ID
	} else {
		s.t.Logf("backup %s: %v", args.ID, err)
	}
	return result, err
}

func (s *server) restoresTo(store *backupstore.Store, want disk) {
	ctx := s.t.Context()
	r, err := store.OpenBackup(ctx, s.latest, nil)
	require.NoError(s.t, err)
	defer r.Close()
	got, base := make(disk, len(want)), make(disk, len(s.base))
	require.NoError(s.t, errors.Join(r.ReadDisk(ctx, r.Disks[0], got), r.ReadBase(ctx, base)))
	require.True(s.t, bytes.Equal(want, got) && string(base) == s.base)
}

func TestTheStoreInSeaweedFS(t *testing.T) {
	client, seaweed := startSeaweedFS(t)
	settings := func(prefix string) config.Backup {
		cfg := config.Default()
		require.NoError(t, cfg.Override("backup.store=s3://"+bucket+"/"+prefix, "backup.s3_endpoint=http://"+address,
			"backup.s3_credentials_file="+credentialsFile(t, secretKey)))
		return cfg.Backup
	}
	keys := func(prefix string) (keys []string) {
		options := minio.ListObjectsOptions{Prefix: prefix, Recursive: true}
		for object := range client.ListObjectsIter(t.Context(), bucket, options) {
			require.NoError(t, object.Err)
			if !strings.HasSuffix(object.Key, "/") {
				keys = append(keys, object.Key)
			}
		}
		return keys
	}
	identity, err := age.GenerateX25519Identity()
	require.NoError(t, err)

	for name, keyFile := range map[string]string{"plain": "", "encrypted": writeFile(t, identity.String())} {
		t.Run(name, func(t *testing.T) {
			ctx, cfg, s := t.Context(), settings(name), newServer(t)
			cfg.KeyFile = keyFile
			store := backupstore.Open(cfg)
			require.NoError(t, store.Check(ctx))
			_, err := s.backup(store)
			require.NoError(t, err)
			first := s.latest
			s.disk[5*mebibyte]++
			second, err := s.backup(store)
			require.NoError(t, err)
			assert.Less(t, second.BytesStored, int64(80<<10))
			require.NoError(t, store.Delete(ctx, first))
			_, err = store.Collect(ctx, "")
			require.NoError(t, err)

			store = backupstore.Open(cfg)
			ids, err := store.List(ctx)
			require.NoError(t, err)
			assert.Equal(t, []string{s.latest}, ids)
			s.restoresTo(store, s.disk)

			packs := keys(name + "/servers/" + s.id + "/disk-root.0/" + first)
			require.NoError(t, client.RemoveObject(ctx, bucket, packs[0], minio.RemoveObjectOptions{}))
			_, err = client.PutObject(ctx, bucket, packs[1], strings.NewReader("other"), 5, minio.PutObjectOptions{})
			require.NoError(t, err)
			err = store.Verify(ctx, s.latest, nil)
			assert.ErrorContains(t, err, filepath.Base(packs[0])+" is missing")
			assert.ErrorContains(t, err, filepath.Base(packs[1])+" is corrupt")

			require.NoError(t, store.Delete(ctx, s.latest))
			_, err = store.Collect(ctx, "")
			require.NoError(t, err)
			assert.Equal(t, []string{name + "/ferry-store.json"}, keys(name+"/"))
		})
	}

	t.Run("more backups than one page lists", func(t *testing.T) {
		store := backupstore.Open(settings("many"))
		require.NoError(t, store.Check(t.Context()))
		for range 1003 {
			_, err := client.PutObject(t.Context(), bucket, "many/backups/"+uuid.NewString()+".json",
				strings.NewReader(""), 0, minio.PutObjectOptions{})
			require.NoError(t, err)
		}
		ids, err := store.List(t.Context())
		require.NoError(t, err)
		assert.Len(t, ids, 1003)
	})

	t.Run("wrong settings", func(t *testing.T) {
		denied, absent := settings("denied"), settings("")
		denied.CredentialsFile, absent.Store = credentialsFile(t, "hunter2"), "s3://absent"
		err := backupstore.Open(denied).Check(t.Context())
		assert.ErrorContains(t, err, "the backup store denies access")
		assert.NotContains(t, err.Error(), "hunter2")
		assert.ErrorContains(t, backupstore.Open(absent).Check(t.Context()), "bucket does not exist")
	})

	t.Run("a store that is cut off", func(t *testing.T) {
		link, cfg, s := services.StartProxy(t, address), settings("cut"), newServer(t)
		cfg.Endpoint, cfg.Timeout.Duration = "http://"+link.Address, 5*time.Second
		store := backupstore.Open(cfg)
		require.NoError(t, store.Check(t.Context()))
		_, err := s.backup(store)
		require.NoError(t, err)
		earlier := disk(bytes.Clone(s.disk))
		_, _ = rand.Read(s.disk)
		after := func(limit int64, then func(data []byte) bool) {
			var sent atomic.Int64
			link.Alter.Store(new(func(data []byte) bool { return sent.Add(int64(len(data))) < limit || then(data) }))
		}
		fails := func(message string) {
			began := time.Now()
			_, err := s.backup(store)
			require.Error(t, err)
			assert.Regexp(t, message, fault.From(err).Message)
			assert.Less(t, time.Since(began), 20*time.Second)
		}
		after(18*mebibyte, func([]byte) bool { return false })
		fails("cannot be reached")
		after(18*mebibyte, func([]byte) bool { <-t.Context().Done(); return false })
		fails("did not answer within 5s")
		link.Alter.Store(nil)
		link.Cut()
		s.restoresTo(store, earlier)

		var once atomic.Bool
		after(6*mebibyte, func([]byte) bool { return once.Swap(true) })
		_, err = s.backup(store)
		require.NoError(t, err, "one broken connection is tried again")
		s.restoresTo(store, s.disk)

		_ = seaweed.Stop(time.Second)
		fails("cannot be reached")
	})
}
