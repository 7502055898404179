package simcloud_test

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/ferry/ferry/test/apitest"
)

const imagesPath = "/image/v2/images"

func imageNames(u User, query string) []string {
	return u.Get(imagesPath+"?"+query).Want(http.StatusOK).Each("images", "name")
}

func TestImages(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, database string) {
		c := newCloud(t, 1, database)
		for _, check := range []func(*cloud){
			imagesAreFiltered, imagesAreShared, propertiesAreBoundedAndStoredOnce, storageHasQuotas, aProjectNamesWhatItOwns,
		} {
			check(c)
		}
	})
}

func imagesAreFiltered(c *cloud) {
	u := c.admin.NewTenant("filters", "member")
	u.Upload(`{"name": "a", "disk_format": "raw", "os_distro": "debian", "tags": ["x", "y"], "min_ram": 256}`,
		[]byte("12345"))
	u.Post(imagesPath, `{"name": "b", "disk_format": "qcow2", "os_distro": "alma", "tags": ["x"]}`).
		Want(http.StatusCreated)
	for query, names := range map[string]string{
		"disk_format=qcow2":                      "b",
		"disk_format=in:raw,qcow2&sort=name:asc": "a b",
		"os_distro=debian":                       "a",
		"tag=x&tag=y":                            "a",
		"size_min=5&size_max=5":                  "a",
		"status=queued":                          "b",
		"min_ram=256":                            "a",
		"created_at=gt:2001-01-01T00:00:00Z":     "b a",
		"name=in:b,z":                            "b",
		"protected=true":                         "",
	} {
		assert.Equal(c.t, names, strings.Join(imageNames(u, "owner="+u.ProjectID+"&"+query), " "), query)
	}
	u.Get(imagesPath+"?size_min=big").Refused(400, "size_min")
}

func imagesAreShared(c *cloud) {
	t, owner, guest := c.t, c.admin.NewTenant("lender", "member"), c.admin.NewTenant("borrower", "member")
	owner.Upload(`{"name": "debian-12", "disk_format": "raw", "visibility": "community"}`, []byte("a trap"))
	assert.Empty(t, imageNames(guest, "name=debian-12"))
	assert.Empty(t, imageNames(c.admin, "name=debian-12"))
	assert.Len(t, imageNames(guest, "name=debian-12&visibility=community"), 1)

	id, _ := owner.Upload(`{"name": "lent", "disk_format": "raw", "visibility": "shared"}`, []byte("x"))
	members := imagesPath + "/" + id + "/members"
	guest.Get(imagesPath + "/" + id).Want(http.StatusNotFound)
	owner.Post(members, `{"member": "borrower"}`).Refused(400, "borrower")
	assert.Equal(t, "pending",
		owner.Post(members, JSONf(`{"member": %s}`, guest.ProjectID)).Want(http.StatusOK).Text("status"))
	assert.Empty(t, imageNames(guest, "name=lent"))
	owner.Do(http.MethodPut, members+"/"+guest.ProjectID, `{"status": "accepted"}`).Want(http.StatusForbidden)
	guest.Do(http.MethodPut, members+"/"+guest.ProjectID, `{"status": "accepted"}`).Want(http.StatusOK)
	assert.Len(t, imageNames(guest, "name=lent"), 1)
	guest.Do(http.MethodDelete, imagesPath+"/"+id, "").Want(http.StatusForbidden)

	s := guest.Boot("small", id)
	owner.Do(http.MethodDelete, members+"/"+guest.ProjectID, "").Want(http.StatusNoContent)
	guest.Get(imagesPath + "/" + id).Want(http.StatusNotFound)
	s.Does(HardReboot, "ACTIVE")
	s.Delete()
}

func propertiesAreBoundedAndStoredOnce(c *cloud) {
	u, large := c.admin.NewTenant("hoarder", "member"), strings.Repeat("x", 60000)
	id, _ := u.Upload(JSONf(`{"disk_format": "raw", "a": %s, "b": %[1]s}`, large), []byte("x"))
	patching := u.With("Content-Type: application/openstack-images-v2.1-json-patch")
	patching.Do(http.MethodPatch, imagesPath+"/"+id, JSONf(`[{"op": "add", "path": "/c", "value": %s}]`, large)).
		Refused(413, "128 KiB")
	assert.False(c.t, u.Get(imagesPath+"/"+id).Has("c"))
	servers := []Server{u.Boot("small", id), u.Boot("small", id)}
	var copies, longest int
	read := c.backends.DB.Read(c.t.Context())
	require.NoError(c.t, read.Raw("SELECT COUNT(*) FROM property_sets").Scan(&copies).Error)
	require.NoError(c.t, read.Raw("SELECT MAX(LENGTH(image)) FROM servers").Scan(&longest).Error)
	assert.Equal(c.t, 1, copies)
	assert.Less(c.t, longest, 2000)
	for _, s := range servers {
		s.Delete()
	}
}

func storageHasQuotas(c *cloud) {
	u := c.admin.NewTenant("bounded", "member")
	set := func(limits string) Reply {
		return c.admin.Do(http.MethodPut, "/ferry/v1/quotas/"+u.ProjectID, `{"limits": {`+limits+`}}`)
	}
	u.Do(http.MethodPut, "/ferry/v1/quotas/"+u.ProjectID, `{"limits": {"images": 9}}`).Want(http.StatusForbidden)
	set(`"imges": 1`).Refused(400, "imges")
	set(`"images": 2, "image_gigabytes": 0, "disk_gigabytes": 20`).Want(http.StatusNoContent)
	assert.Equal(c.t, map[int]int{201: 2, 413: 4},
		concurrently(6, func(int) Reply { return u.Post(imagesPath, `{"disk_format": "raw"}`) }))
	queued := u.Get(imagesPath + "?status=queued").Text("images/0/id")
	u.With("Content-Type: application/octet-stream").
		Do(http.MethodPut, imagesPath+"/"+queued+"/file", "x").Refused(413, "image_gigabytes")

	first, second := u.Boot("small", c.image), u.Boot("small", c.image)
	first.Act(ResizeTo("large")).Refused(403, "disk_gigabytes")
	c.postServer(u, `, "flavorRef": "large"`).Refused(403, "disk_gigabytes")
	assert.Contains(c.t, u.Get("/ferry/v1/quotas/"+u.ProjectID).Text("quotas"),
		`{"resource":"disk_gigabytes","limit":20,"used":2}`)
	first.Delete()
	second.Delete()
}

func aProjectNamesWhatItOwns(c *cloud) {
	u := c.admin.NewTenant("leaving", "member")
	c.admin.NewFlavor("private", `"vcpus": 1, "ram": 512, "disk": 1, "os-flavor-access:is_public": false`)
	c.admin.Post("flavors/private/action", JSONf(`{"addTenantAccess": {"tenant": %s}}`, u.ProjectID)).Want(http.StatusOK)
	image, _ := u.Upload(`{"name": "golden", "disk_format": "raw"}`, []byte("x"))
	s := u.Boot("private", c.image)
	remove := func() Reply { return c.admin.Do(http.MethodDelete, "/identity/v3/projects/"+u.ProjectID, "") }
	remove().Refused(409, "servers (server) and images (golden)")
	s.Delete()
	u.Do(http.MethodDelete, imagesPath+"/"+image, "").Want(http.StatusNoContent)
	remove().Want(http.StatusNoContent)
	assert.Empty(c.t, c.admin.Get("flavors/private/os-flavor-access").Each("flavor_access", "tenant_id"))

	// An earlier release let a project go and kept its images.
	require.NoError(c.t, c.backends.DB.Read(c.t.Context()).
		Exec("UPDATE images SET project_id = 'gone' WHERE id = ?", c.image).Error)
	assert.Contains(c.t, c.runDoctor(`{}`).Each("findings", "detail"),
		"project gone does not exist, but owns the image "+c.image)
}

func TestTheFileOfAKilledUploadIsRemoved(t *testing.T) {
	c := newCloud(t, 0)
	left := filepath.Join(c.cfg.Images.Path, "upload-123.part")
	require.NoError(t, os.WriteFile(left, []byte("half an image"), 0o600))
	c.restartAPI()
	Until(t, "the file is gone", func() bool { _, err := os.Stat(left); return err != nil })
	c.admin.Get(imagesPath + "/" + c.image + "/file").Want(http.StatusOK)
}
