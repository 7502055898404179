package rbd

import (
	"context"
	"encoding/base64"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/test/services"
)

const size = 64 * cloud.MiB

type rig struct {
	*Pool
	t   *testing.T
	ctx context.Context
}

func (r rig) newName() string { return cloud.RBDImage(r.Name(), uuid.NewString(), 1) }

func (r rig) newImage(text string) string {
	image := r.newName()
	require.NoError(r.t, r.Create(r.ctx, image, size))
	r.write(image, text, 5*cloud.MiB)
	return image
}

func (r rig) write(image, text string, offset int64) {
	writer, err := r.Write(r.ctx, image)
	require.NoError(r.t, err)
	_, err = writer.WriteAt([]byte(text), offset)
	require.NoError(r.t, errors.Join(err, writer.Close()))
}

// content returns the words in the parts of an image that are said to hold data, and the size of those parts.
func (r rig) content(name string) (words []string, total int64) {
	reader, err := r.Read(r.ctx, name)
	require.NoError(r.t, err)
	for part, err := range reader.Data(r.ctx) {
		require.NoError(r.t, err)
		data := make([]byte, part.Length)
		_, err = reader.ReadAt(data, part.Offset)
		require.NoError(r.t, err)
		words = append(words, strings.FieldsFunc(string(data), func(c rune) bool { return c == 0 })...)
		total += part.Length
	}
	require.NoError(r.t, reader.Close())
	return words, total
}

func (r rig) tool(program string, args ...string) string {
	output, err := r.run(r.ctx, "", program, args...)
	require.NoError(r.t, err)
	return strings.TrimSpace(string(output))
}

func (r rig) with(change func(*config.Ceph)) *Pool {
	cfg := r.cfg
	change(&cfg)
	return New(cfg)
}

func TestARealPool(t *testing.T) {
	cluster := services.StartCeph(t)
	part := func(name string, test func(*testing.T, rig)) {
		t.Run(name, func(t *testing.T) { test(t, rig{New(cluster.Settings), t, t.Context()}) })
	}
	part("clones outlive their parents", testClones)
	part("a long line of clones is flattened", testDepth)
	part("other images are left alone", testOtherImages)
	part("a client is blocklisted", testBlocklist)
	part("wrong settings are named and show no key", testWrongSettings)
	part("a silent cluster fails each call in time", func(t *testing.T, r rig) {
		image := r.newImage("data")
		reading := New(cluster.Settings)
		reader, err := reading.Read(r.ctx, image)
		require.NoError(t, err)
		cluster.Signal(t, syscall.SIGSTOP)
		reading.cfg.Timeout.Duration = time.Second
		_, readErr := reader.ReadAt(make([]byte, 512), 5*cloud.MiB)
		for _, err := range []error{readErr, reader.Close(), reading.Delete(r.ctx, image)} {
			require.ErrorContains(t, err, "Ceph has not answered in 1s")
			assert.True(t, fault.Is(err, fault.Refused))
		}
	})
}

func testClones(t *testing.T, r rig) {
	parent, clone := r.newImage("parent"), r.newName()
	snapshot := cloud.RBDSnapshot(parent, uuid.NewString())
	assert.True(t, fault.Is(r.Create(r.ctx, parent, size), fault.Conflict))
	require.NoError(t, errors.Join(r.Snapshot(r.ctx, snapshot), r.Snapshot(r.ctx, snapshot)))
	r.write(parent, "later", 9*cloud.MiB)
	require.NoError(t,
		errors.Join(r.Clone(r.ctx, snapshot, clone), r.Grow(r.ctx, clone, 2*size), r.Grow(r.ctx, clone, size)))
	r.write(clone, "clone", size+cloud.MiB)
	frozen, total := r.content(snapshot)
	assert.Equal(t, []string{"parent"}, frozen)
	assert.EqualValues(t, 4*cloud.MiB, total, "what was never written is not read")
	used, err := r.InUse(r.ctx, parent)
	require.NoError(t, err)
	assert.True(t, used)

	require.NoError(t, errors.Join(r.Delete(r.ctx, parent), r.Delete(r.ctx, parent), r.Delete(r.ctx, snapshot)))
	_, err = r.Size(r.ctx, parent)
	assert.True(t, fault.Is(err, fault.NotFound), err)
	words, _ := r.content(clone)
	assert.Equal(t, []string{"parent", "clone"}, words)

	require.NoError(t, r.Delete(r.ctx, clone))
	assert.Equal(t, "[]", r.tool("rbd", "trash", "ls", "--all", "--format", "json", r.Name()))
	assert.NotContains(t, r.tool("rados", "--pool", r.Name(), "ls"), "rbd_data")
}

func testDepth(t *testing.T, r rig) {
	image := r.newImage("first")
	r.maxDepth = 1
	for range r.maxDepth + 1 {
		snapshot := cloud.RBDSnapshot(image, "next")
		image = r.newName()
		require.NoError(t, errors.Join(r.Snapshot(r.ctx, snapshot), r.Clone(r.ctx, snapshot, image)))
	}
	info, err := r.info(r.ctx, image)
	require.NoError(t, err)
	assert.Nil(t, info.Parent)
	words, _ := r.content(image)
	assert.Equal(t, []string{"first"}, words)
}

func testOtherImages(t *testing.T, r rig) {
	other, own := r.Name()+"/volume-of-cinder", r.newName()
	r.tool("rbd", "create", "--size", "1M", other)
	require.NoError(t, r.Create(r.ctx, own, size))
	images, err := r.List(r.ctx)
	require.NoError(t, err)
	assert.Contains(t, images, own)
	assert.NotContains(t, images, other)
	for _, name := range []string{other, "--all", own + ":conf=/dev/null", own + "@theirs"} {
		_, err := r.Write(r.ctx, name)
		for _, err := range []error{err, r.Delete(r.ctx, name), r.Blocklist(r.ctx, name)} {
			assert.ErrorContains(t, err, "is no image that Ferry has made")
		}
	}
}

func testBlocklist(t *testing.T, r rig) {
	image := r.newImage("data")
	require.NoError(t, r.Blocklist(r.ctx, image), "an image may have no client")
	old, err := r.Write(r.ctx, image)
	require.NoError(t, err)
	_, err = old.WriteAt([]byte("held"), 0)
	require.NoError(t, errors.Join(err, r.Blocklist(r.ctx, image)))
	r.write(image, "next", 0)
	_, err = old.WriteAt([]byte("late"), 0)
	require.Error(t, errors.Join(err, old.Close()))
	words, _ := r.content(image)
	assert.Equal(t, []string{"next", "data"}, words)

	// Ceph knows as little of a client that has closed the image as of one whose watch has expired.
	gone, err := r.Write(r.ctx, image)
	require.NoError(t, err)
	clients, err := r.watchers(r.ctx, image)
	require.NoError(t, errors.Join(err, r.RecordClients(r.ctx, image), gone.Close(), r.RecordClients(r.ctx, image)))
	require.Len(t, clients, 1)
	require.NoError(t, r.Blocklist(r.ctx, image))
	assert.Contains(t, r.tool("ceph", "osd", "blocklist", "ls"), clients[0])

	require.NoError(t, r.Delete(r.ctx, image))
	assert.NotContains(t, r.tool("rados", "--pool", r.Name(), "ls"), ".clients")
}

func testWrongSettings(t *testing.T, r rig) {
	key, err := r.Key(r.ctx)
	require.NoError(t, err)
	text := base64.StdEncoding.EncodeToString(key)
	damaged := filepath.Join(t.TempDir(), "keyring")
	require.NoError(t, os.WriteFile(damaged, []byte("[client.ferry]\nkey = x"+text[1:]+"\n"), 0o600))
	image := r.newImage("data")
	for name, change := range map[string]func(*config.Ceph){
		"keyring": func(c *config.Ceph) { c.Keyring += ".missing" },
		"key":     func(c *config.Ceph) { c.Keyring = damaged },
		"user":    func(c *config.Ceph) { c.User = "other" },
	} {
		err := r.with(change).Delete(r.ctx, image)
		require.ErrorContains(t, err, "the host cannot use Ceph", "a wrong %s does not pass for a missing image", name)
		assert.NotContains(t, err.Error(), text[2:20])
		_, err = r.with(change).Key(r.ctx)
		require.ErrorContains(t, err, "keyring", name)
		assert.NotContains(t, err.Error(), text[2:20])
	}
	_, err = r.with(func(c *config.Ceph) { c.Pool = "missing" }).List(r.ctx)
	require.ErrorContains(t, err, "error opening pool 'missing'")
	warning, err := r.Warning(r.ctx)
	require.NoError(t, err)
	assert.NotContains(t, warning, "down")
}
