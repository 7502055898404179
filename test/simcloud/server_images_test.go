package simcloud_test

import (
	"fmt"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/images"
	"github.com/ferry/ferry/cli/serve"
	"github.com/ferry/ferry/db/catalogdb"
	"github.com/ferry/ferry/internal/wire"
	. "github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/services"
	"github.com/ferry/ferry/virt/sim"
	"github.com/ferry/ferry/virt/space"
)

func createImage(name string) string { return JSONf(`{"createImage": {"name": %s}}`, name) }

func createBackup(name, kind string, rotation int) string {
	return JSONf(`{"createBackup": {"name": %s, "backup_type": %s, "rotation": %s}}`, name, kind, rotation)
}

// saves makes an image, and returns it as the server's user sees it.
func saves(s Server, action, status string) Reply {
	accepted := s.Act(action)
	s.Succeeds(accepted, status)
	return s.Get(imagesPath + "/" + accepted.Text("image_id")).Want(http.StatusOK)
}

func TestImagesOfServers(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, database string) {
		c := newCloud(t, 1, database)
		for _, check := range []func(*cloud){
			anImageHasItsServersDisk, backupImagesRotate, aFailedImageLeavesNothing, anImageIsInterrupted,
			badImageRequestsAreRefused, theImageProxyEdits,
		} {
			check(c)
			c.recovers(t)
			scratch, err := filepath.Glob(filepath.Join(c.dir, "host1", "instances", "*", "scratch.*"))
			require.NoError(t, err)
			require.Empty(t, scratch)
			require.Empty(t, imageNames(c.admin, "status=saving"))
		}
		Until(t, "only the images that are listed or in use have files", func() bool {
			files, err := os.ReadDir(c.cfg.Images.Path)
			require.NoError(t, err)
			return len(files) == len(imageNames(c.admin, "status=active"))
		})
	})
}

func anImageHasItsServersDisk(c *cloud) {
	t, owner := c.t, c.admin.NewTenant("imager", "member")
	base, _ := owner.Upload(`{"name": "base", "disk_format": "raw", "min_ram": 256, "hw_disk_bus": "scsi",
		"os_distro": "debian", "cache_in_nova": "false", "backup_type": "daily"}`, []byte("base"))
	s := owner.Boot("small", base)
	s.Does(Reboot, "ACTIVE")
	s.Act(`{"lock": null}`).Want(http.StatusAccepted)

	id := saves(s.As(c.admin), `{"createImage": {"name": "gold", "metadata": {"os_distro": "mine"}}}`, "ACTIVE").
		Text("id")
	image := owner.Get(imagesPath + "/" + id).Want(http.StatusOK)
	for key, want := range map[string]string{
		"status": "active", "owner": owner.ProjectID, "visibility": "private", "min_ram": "256", "min_disk": "1",
		"hw_disk_bus": "scsi", "os_distro": "mine", "image_type": "snapshot", "instance_uuid": s.ID,
		"base_image_ref": base, "user_id": c.admin.ID,
	} {
		assert.Equal(t, want, image.Text(key), key)
	}
	assert.False(t, image.Has("cache_in_nova") || image.Has("backup_type"))
	assert.Contains(t, s.Console(), "earlier_writes=2", "the guest has not been restarted")
	assert.Equal(t, "createImage", s.Latest().Text("action"))
	assert.Contains(t, string(c.admin.Get("/ferry/v1/audit?subject="+s.ID).Body), "createImage")
	c.admin.NewTenant("onlooker", "member").Get(imagesPath + "/" + id).Want(http.StatusNotFound)
	s.Act(`{"unlock": null}`).Want(http.StatusAccepted)

	clone := owner.Boot("small", id)
	assert.Contains(t, clone.Console(), "earlier_writes=3")
	clone.Does(Pause, "PAUSED")
	grandchild := owner.Boot("small", saves(clone, createImage("paused"), "PAUSED").Text("id"))
	assert.Contains(t, grandchild.Console(), "earlier_writes=4", "an image holds its server's base too")
	guest, err := c.hosts["host1"].plain.Hypervisor.Inspect(t.Context(), clone.ID)
	require.NoError(t, err)
	assert.True(t, guest.Paused)

	s.Does(Suspend, "SUSPENDED")
	old := s.As(owner.At("2.44")).Act(createImage("suspended"))
	s.Succeeds(old, "SUSPENDED")
	assert.Empty(t, old.Body)
	assert.Equal(t, "active", owner.Get(imagesPath+"/"+path.Base(old.Header.Get("Location"))).Text("status"))
	s.Does(Resume, "ACTIVE")
}

func backupImagesRotate(c *cloud) {
	t, u := c.t, c.admin.NewTenant("rotator", "member")
	s, other := u.Boot("small", c.image), u.Boot("small", c.image)
	names := func() string {
		return strings.Join(imageNames(u, "owner="+u.ProjectID+"&sort=name:asc"), " ")
	}
	saves(other, createBackup("other", "daily", 1), "ACTIVE")
	saves(s, createBackup("weekly", "weekly", 1), "ACTIVE")
	kept := saves(s, createBackup("d1", "daily", 2), "ACTIVE").Text("id")
	u.Do(http.MethodPatch, imagesPath+"/"+kept, `[{"op": "replace", "path": "/protected", "value": true}]`).
		Want(http.StatusOK)
	for _, name := range []string{"d2", "d3", "d4"} {
		saves(s, createBackup(name, "daily", 2), "ACTIVE")
	}
	assert.Equal(t, "d1 d3 d4 other weekly", names())

	c.hosts["host1"].fail("CreateLayer", 1)
	s.Act(createBackup("d5", "daily", 1)).Want(http.StatusAccepted)
	assert.Equal(t, "undone", s.Settles("ACTIVE").Text("state"))
	assert.Equal(t, "d1 d3 d4 other weekly", names(), "a failed backup displaces none")

	s.Does(createBackup("none", "daily", 0), "ACTIVE")
	assert.Equal(t, "d1 other weekly", names())
}

func aFailedImageLeavesNothing(c *cloud) {
	t, u := c.t, c.admin.NewTenant("short", "member")
	quiesced, _ := c.admin.Upload(`{"name": "base", "disk_format": "raw", "visibility": "public",
		"os_require_quiesce": "yes"}`, []byte("q"))
	s := u.Boot("small", quiesced)
	fails := func(cause string) {
		op := s.Settles("ACTIVE")
		assert.Contains(t, op.Text("failure"), cause)
		assert.Empty(t, imageNames(u, "owner="+u.ProjectID))
	}
	s.Act(createImage("unfrozen")).Want(http.StatusAccepted)
	fails("os_require_quiesce")

	const plain = `{"createImage": {"name": "plain", "metadata": {"os_require_quiesce": "no"}}}`
	setQuota := func(limits string) {
		c.admin.Do(http.MethodPut, "/ferry/v1/quotas/"+u.ProjectID, `{"limits": `+limits+"}").Want(http.StatusNoContent)
	}
	reached, release := c.hold("host1", "CreateLayer")
	s.Act(plain).Want(http.StatusAccepted)
	<-reached
	setQuota(`{"image_gigabytes": 0}`)
	release()
	fails("Quota exceeded for image_gigabytes")
	s.Act(plain).Refused(413, "Quota exceeded for image_gigabytes")
	setQuota(`{"image_gigabytes": 1, "images": 0}`)
	s.Act(plain).Refused(413, "Quota exceeded for images")
}

func anImageIsInterrupted(c *cloud) {
	t, u := c.t, c.admin.NewTenant("hasty", "member")
	s := u.Boot("small", c.image)
	begin := func() (id string, release func()) {
		reached, release := c.hold("host1", "CreateLayer")
		id = s.Act(createImage("held")).Want(http.StatusAccepted).Text("image_id")
		<-reached
		return id, release
	}
	id, release := begin()
	assert.Equal(t, "image_uploading", s.Show().Text("OS-EXT-STS:task_state"))
	assert.Equal(t, "SAVING", u.At("2.35").Get("images/"+id).Text("image/status"))
	assert.Equal(t, "true", c.runDoctor(`{}`).Text("agrees"), "an image that is being saved is no problem")
	s.Act(createImage("second")).Refused(409, "image_uploading")
	u.Post("servers", JSONf(`{"server": {"name": "n", "flavorRef": "small", "networks": "none", "imageRef": %s}}`, id)).
		Refused(400, "still being saved")
	u.With("Content-Type: application/octet-stream").Do(http.MethodPut, imagesPath+"/"+id+"/file", "x").
		Refused(409, "being saved")
	row, err := images.Saved(c.backends.DB.Read(t.Context()), id)
	require.NoError(t, err)
	agent := User{T: t, URL: u.URL}.With(wire.GrantHeader + ": " + images.GrantUpload(row))
	u.Do(http.MethodPut, imagesPath+"/"+id+"/saved/raw", "x").Refused(404, "grant is wrong")
	agent.Do(http.MethodPut, imagesPath+"/"+c.image+"/saved/raw", "x").Refused(404, "grant is wrong")
	agent.Get(imagesPath+"/"+id+"/file").Refused(404, "grant is wrong")
	agent.Do(http.MethodPut, imagesPath+"/"+id+"/saved/qcow2", "not a qcow2").Refused(400, "cannot be used")
	release()
	s.Settles("ACTIVE")
	agent.Do(http.MethodPut, imagesPath+"/"+id+"/saved/raw", "x").Refused(404, "grant is wrong")
	u.Do(http.MethodDelete, imagesPath+"/"+id, "").Want(http.StatusNoContent)

	id, release = begin()
	u.Do(http.MethodDelete, imagesPath+"/"+id, "").Want(http.StatusNoContent)
	Until(t, "the undo begins while the host is still at work", func() bool { return s.Latest().Has("failure") })
	release()
	assert.Contains(t, s.Settles("ACTIVE").Text("failure"), "the image was deleted")
	assert.False(t, s.Show().Has("fault"))

	id, release = begin()
	u.Do(http.MethodDelete, "servers/"+s.ID, "").Want(http.StatusNoContent)
	u.Get(imagesPath + "/" + id).Want(http.StatusNotFound)
	release()
	c.waitUntilIdle()

	// A database that is restored may have an image whose operation the doctor then ends.
	left := catalogdb.Image{ID: uuid.NewString(), ProjectID: u.ProjectID}
	require.NoError(t, c.backends.DB.Tx(t.Context(), func(tx *gorm.DB) error { return images.BeginSaving(tx, &left) }))
	assert.Contains(t, c.runDoctor(`{"repair": true}`).Text("findings/0/detail"), left.ID+" is left saving")
}

func badImageRequestsAreRefused(c *cloud) {
	u := c.admin.NewTenant("clumsy", "member")
	s := u.Boot("small", c.image)
	for body, cause := range map[string]string{
		`{"createImage": {}}`:                                              "name",
		createImage(strings.Repeat("n", 256)):                              "the limit is 255",
		createBackup("b", "daily", -1):                                     "rotation",
		`{"createImage": {"name": "n", "rotation": 1}}`:                    "rotation",
		`{"createImage": {"name": "n", "metadata": {"": ""}}}`:             "must not be empty",
		`{"createImage": {"name": "n", "metadata": {"status": "active"}}}`: "a field of every image",
		`{"createBackup": {"name": "n", "backup_type": "daily"}}`:          "rotation",
		`{"createBackup": {"name": "n", "backup_type": "daily", "rotation": 1,
			"metadata": {"instance_uuid": "another"}}}`: "may not set instance_uuid",
	} {
		s.Act(body).Refused(400, cause)
	}
	c.admin.Do(http.MethodPut, "os-quota-sets/"+u.ProjectID, `{"quota_set": {"metadata_items": 0}}`).Want(http.StatusOK)
	s.As(u.At("2.38")).Act(`{"createImage": {"name": "n", "metadata": {"k": "v"}}}`).Refused(403, "metadata_items")
	s.As(c.admin.NewTenant("prying", "member")).Act(createImage("theirs")).Want(http.StatusNotFound)
	s.As(c.admin).Act(`{"os-resetState": {"state": "error"}}`).Want(http.StatusAccepted)
	s.Act(createImage("n")).Refused(409, "vm_state error")
	assert.Empty(c.t, imageNames(u, "owner="+u.ProjectID))
	s.Delete()
}

func theImageProxyEdits(c *cloud) {
	t, u := c.t, c.admin.NewTenant("proxied", "member")
	s := u.Boot("small", c.image)
	id := saves(s, createImage("snap"), "ACTIVE").Text("id")
	u = u.At("2.35")
	assert.Equal(t, []string{s.ID}, u.Get("images/detail?type=snapshot&server="+s.ID).Each("images", "server/id"))

	metadata := "images/" + id + "/metadata"
	assert.JSONEq(t, `{"a": "1"}`, u.Do(http.MethodPut, metadata, `{"metadata": {"a": "1"}}`).Text("metadata"))
	assert.JSONEq(t, `{"a": "1", "b": "2"}`, u.Post(metadata, `{"metadata": {"b": "2"}}`).Text("metadata"))
	u.Do(http.MethodPut, metadata+"/c", `{"meta": {"c": "3"}}`).Want(http.StatusOK)
	u.Do(http.MethodPut, metadata+"/c", `{"meta": {"d": "3"}}`).Refused(400, "the key that the path names")
	u.Do(http.MethodDelete, metadata+"/a", "").Want(http.StatusNoContent)
	u.Do(http.MethodDelete, metadata+"/a", "").Refused(404, "no property a")
	u.Post(metadata, `{"metadata": {"size": "1"}}`).Refused(400, "a field of every image")
	assert.JSONEq(t, `{"b": "2", "c": "3"}`, u.Get(metadata).Text("metadata"))
	older := u.With("Content-Type: application/openstack-images-v2.0-json-patch")
	older.Do(http.MethodPatch, imagesPath+"/"+id, `[{"add": "/d", "remove": "/b"}]`).Refused(400, "exactly one")
	older.Do(http.MethodPatch, imagesPath+"/"+id, `[{"add": "/d", "value": "4"}, {"remove": "/b"}]`).Want(http.StatusOK)
	assert.JSONEq(t, `{"c": "3", "d": "4"}`, u.Get(metadata).Text("metadata"))
	u.At("2.39").Post(metadata, `{"metadata": {}}`).Refused(404, "2.39")

	u.Post("images/"+c.image+"/metadata", `{"metadata": {"k": "v"}}`).Refused(403, "another project")
	u.Do(http.MethodDelete, "images/"+c.image, "").Refused(403, "another project")
	u.At("2.36").Do(http.MethodDelete, "images/"+id, "").Refused(404, "2.36")
	u.Do(http.MethodDelete, "images/"+id, "").Want(http.StatusNoContent)
	u.Get("images/" + id).Want(http.StatusNotFound)
}

func TestAnImageNeedsRoomAndANewAgentButOutlastsTheAPI(t *testing.T) {
	c := newCloud(t, 1, "images.image_size_cap=120B")
	s := c.admin.Boot("small", c.image)
	fails := func(cause string) {
		s.Act(createImage("failed")).Want(http.StatusAccepted)
		assert.Contains(t, s.Settles("ACTIVE").Text("failure"), cause)
		assert.Empty(t, imageNames(c.admin, "name=failed"))
	}

	reached, release := c.hold("host1", "CreateLayer")
	id := s.Act(createImage("patient")).Want(http.StatusAccepted).Text("image_id")
	<-reached
	c.stops[string(serve.API)]()
	release()
	Until(t, "the host has written the file", func() bool {
		scratch, _ := filepath.Glob(filepath.Join(c.dir, "host1", "instances", "*", "scratch.image.*"))
		return len(scratch) == 1 && sim.Writes(scratch[0]) == 1
	})
	c.startRole(serve.API)
	Until(t, "the API listens", func() bool { return services.Listens(c.cfg.API.Listen) })
	s.Settles("ACTIVE")
	assert.Equal(t, "active", s.Get(imagesPath+"/"+id).Text("status"))

	all := filepath.Join(c.dir, "host1", "instances", "another"+space.Suffix)
	require.NoError(t, os.WriteFile(all, fmt.Append(nil, 1<<60), 0o600))
	fails("free disk space")
	require.NoError(t, os.Remove(all))

	for range 3 {
		s.Does(Reboot, "ACTIVE")
	}
	fails("images.image_size_cap")

	c.addOldHost("old")
	c.bootOn("old", "small", "").Act(createImage("old")).Refused(409, "upgrade it")
	c.recovers(t)
}
