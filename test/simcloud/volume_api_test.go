package simcloud_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	. "github.com/ferry/ferry/test/apitest"
)

const cinder = "/volume/v3/"

// cinderItem is a volume or a snapshot of one, as its owner sees it. made is the id of the request that made it.
type cinderItem struct {
	User
	kind, id, made string
}

func atCinder(u User, version string) User { return u.With("OpenStack-API-Version: volume " + version) }

func makeItem(u User, kind, fields string) cinderItem {
	u.T.Helper()
	reply := u.Post(cinder+kind+"s", `{"`+kind+`": {`+fields+`}}`).Want(http.StatusAccepted)
	item := cinderItem{u, kind, reply.Text(kind + "/id"), reply.RequestID()}
	item.becomes("available")
	return item
}

func makeVolume(u User, fields string) cinderItem { return makeItem(u, "volume", fields) }

func (v cinderItem) snapshot(more string) cinderItem {
	return makeItem(v.User, "snapshot", JSONf(`"volume_id": %s`, v.id)+more)
}

func (v cinderItem) as(u User) cinderItem { return cinderItem{u, v.kind, v.id, v.made} }

func (v cinderItem) path() string { return cinder + v.kind + "s/" + v.id }

func (v cinderItem) show() Reply { return v.Get(v.path()).Want(http.StatusOK).Part(v.kind) }

func (v cinderItem) act(body string) Reply { return v.Post(v.path()+"/action", body) }

func (v cinderItem) becomes(status string) {
	v.T.Helper()
	Until(v.T, "the "+v.kind+" is "+status, func() bool { return v.show().Text("status") == status })
}

func (v cinderItem) askToAttach(s Server, more string) Reply {
	return s.Post("servers/"+s.ID+"/os-volume_attachments", JSONf(`{"volumeAttachment": {"volumeId": %s`, v.id)+more+"}}")
}

func (v cinderItem) attachTo(s Server, more string) Reply {
	v.T.Helper()
	reply := v.askToAttach(s, more).Want(http.StatusOK)
	v.becomes("in-use")
	return reply.Part("volumeAttachment")
}

func TestCindersAPI(t *testing.T) { onBothDatabases(t, cindersAPI) }

func cindersAPI(t *testing.T, database string) {
	c := newCloud(t, 2, database)
	for name, part := range map[string]func(*testing.T, *cloud, User){
		"versions": cinderVersions, "lists": cinderLists, "edits": cinderEdits, "types": cinderTypes,
		"quotas": cinderQuotas, "attachments": cinderAttachments, "refusals": cinderRefusals,
	} {
		t.Run(name, func(t *testing.T) {
			own := *c
			own.admin.T = t
			part(t, &own, own.admin.NewTenant(name, "member"))
		})
	}
}

func cinderVersions(t *testing.T, _ *cloud, u User) {
	assert.Equal(t, "3.42", u.Get("/volume").Want(http.StatusMultipleChoices).Text("versions/0/version"))
	assert.Equal(t, "v3.0", u.Get(cinder).Want(http.StatusOK).Text("versions/0/id"))
	assert.Subset(t, u.Get("/identity/v3/auth/catalog").Each("catalog", "type"), []string{"volumev3", "block-storage"})
	for asked, served := range map[string]string{"3.0": "3.0", "latest": "3.42", "3.12, compute 2.1": "3.12"} {
		reply := atCinder(u, asked).Get(cinder + u.ProjectID + "/volumes").Want(http.StatusOK)
		assert.Equal(t, "volume "+served, reply.Header.Get("OpenStack-API-Version"))
	}
	atCinder(u, "3.43").Get(cinder+"volumes").Refused(406, "maximum is 3.42")
	atCinder(u, "3.x").Get(cinder+"volumes").Refused(400, "invalid format")
	u.Get(cinder+"volumes/summary").Refused(404, "needs microversion 3.12")
	u.Get(cinder + "volumes/").Want(http.StatusNotFound)
}

func cinderLists(t *testing.T, c *cloud, u User) {
	makeVolume(u, `"name": "b'%", "size": 1, "metadata": {"k": "it's"}`)
	makeVolume(u, JSONf(`"name": "a", "size": 3, "imageRef": %s`, c.image))
	last := makeVolume(u, `"display_name": "c", "size": "2", "metadata": {"k": "v"}`)
	for query, names := range map[string][]string{
		"": {"c", "a", "b'%"}, "sort=name:asc": {"a", "b'%", "c"}, "sort_key=size&limit=2": {"a", "c"},
		"offset=1&limit=1": {"a"}, "marker=" + last.id: {"a", "b'%"}, "name~=%25": {"b'%"}, "bootable=True": {"a"},
		"size=2": {"c"}, "status=error": nil, "limit=0": nil, "all_tenants=1&name=a": {"a"},
		"project_id=" + c.admin.ProjectID:                                        nil,
		"metadata=" + url.QueryEscape(`{'k': "it's"}`):                           {"b'%"},
		"metadata=" + url.QueryEscape(`{'k':'v'}`):                               {"c"},
		"glance_metadata=" + url.QueryEscape(JSONf(`{"image_id": %s}`, c.image)): {"a"},
	} {
		found := u.Get(cinder+"volumes/detail?"+query).Want(http.StatusOK).Each("volumes", "name")
		assert.Equal(t, fmt.Sprint(names), fmt.Sprint(found), query)
	}
	next := u.Get(cinder + "volumes?offset=1&limit=1").Text("volumes_links/0/href")
	assert.Equal(t, []string{"b'%"}, u.Get(strings.TrimPrefix(next, u.URL)).Each("volumes", "name"))
	u.Get(cinder+"volumes?colour=red").Refused(400, "does not filter this list by colour")
	u.Get(cinder+"volumes?metadata=k").Refused(400, "a dictionary")
	u.Get(cinder+"volumes?sort=colour").Refused(400, "sort_key")
	assert.JSONEq(t, `{"total_count": 3, "total_size": 6, "metadata": {"k": ["it's", "v"]}}`,
		string(atCinder(u, "3.36").Get(cinder+"volumes/summary").Part("volume-summary").Body))

	assert.False(t, last.show().Has("os-vol-host-attr:host"), "an owner does not see the host")
	assert.False(t, u.Get("/ferry/v1/volumes/"+last.id).Has("volume/host"))
	host := last.as(c.admin).show().Text("os-vol-host-attr:host")
	assert.Regexp(t, `^host[12]@local#local$`, host)
	assert.Contains(t, c.admin.Get(cinder+"os-hosts/"+host[:5]).Each("host", "resource/project"), u.ProjectID)
	other := map[string]string{"host1": "host2", "host2": "host1"}[host[:5]]
	last.act(JSONf(`{"os-migrate_volume": {"host": %s}}`, other)).Refused(403, "admin role")
	last.as(c.admin).act(JSONf(`{"os-migrate_volume": {"host": %s}}`, other+"@local#local")).Want(http.StatusAccepted)
	last.becomes("available")
	assert.Equal(t, other, c.admin.Get("/ferry/v1/volumes/"+last.id).Text("volume/host"))
}

func cinderEdits(t *testing.T, c *cloud, u User) {
	v := makeVolume(u, `"size": 1, "name": "old", "description": "kept"`)
	for _, item := range []cinderItem{v, v.snapshot(`, "name": "old", "description": "kept"`)} {
		renamed := u.Do(http.MethodPut, item.path(), `{"`+item.kind+`": {"name": null}}`).
			Want(http.StatusOK).Part(item.kind)
		assert.Equal(t, "null kept", string(renamed.Part("name").Body)+" "+renamed.Text("description"))
		metadata := item.path() + "/metadata"
		stale := atCinder(u, "3.15").Get(metadata).Header.Get("ETag")
		u.With("If-Match: "+stale).Post(metadata, `{"metadata": {"a": "1", "b/c": "2"}}`).Want(http.StatusOK)
		u.With("If-Match: "+stale).Do(http.MethodPut, metadata, `{"metadata": {}}`).Refused(412, "has changed")
		u.Do(http.MethodDelete, metadata+"/b/c", "").Want(http.StatusOK)
		u.Do(http.MethodDelete, metadata+"/b/c", "").Refused(404, "b/c")
		many := map[string]string{}
		for i := range 128 {
			many[fmt.Sprint(i)] = ""
		}
		u.Post(metadata, JSONf(`{"metadata": %s}`, many)).Refused(413, "the limit is 128")
		assert.JSONEq(t, `{"a": "1"}`, string(item.show().Part("metadata").Body))
		item.act(`{"os-reset_status": {"status": "error"}}`).Refused(403, "admin role")
		item.as(c.admin).act(`{"os-reset_status": {"status": "fine"}}`).Refused(400, "must be one of")
	}
	v.act(`{"os-update_readonly_flag": {"readonly": true}}`).Want(http.StatusAccepted)
	u.Do(http.MethodPut, v.path()+"/metadata", `{"metadata": {"readonly": "False"}}`).Want(http.StatusOK)
	assert.Equal(t, "True", v.show().Text("metadata/readonly"), "metadata does not hide the flag")
	v.act(`{"os-set_image_metadata": {"metadata": {"a": "1", "b": "2"}}}`).Want(http.StatusOK)
	v.act(`{"os-unset_image_metadata": {"key": "a"}}`).Want(http.StatusOK)
	assert.JSONEq(t, `{"b": "2"}`, string(v.show().Part("volume_image_metadata").Body))
	v.act(`{"os-reserve": null}`).Want(http.StatusAccepted)
	v.act(`{"os-reserve": null}`).Refused(400, "must be available")
	v.act(`{"os-unreserve": ""}`).Want(http.StatusAccepted)
	assert.Equal(t, "available", v.show().Text("status"))
	assert.Contains(t, string(c.admin.Get("/ferry/v1/audit?outcome=done&subject="+v.id).Body), "os-unreserve")

	u.Do(http.MethodDelete, v.path(), "").Refused(400, "snapshots")
	u.Do(http.MethodDelete, v.path()+"?force=true", "").Refused(403, "admin role")
	deletion := u.Do(http.MethodDelete, v.path()+"?cascade=true", "").Want(http.StatusAccepted).RequestID()
	Until(t, "the deletion has ended", func() bool {
		return u.Get("/ferry/v1/volumes/"+v.id+"/operations/"+deletion).Text("operation/state") == "done"
	})
	u.Get(v.path()).Want(http.StatusNotFound)

	image, _ := u.Upload(`{"disk_format": "raw"}`, []byte("doubtful"))
	u.Post("/image/v2/images/"+image+"/actions/deactivate", "").Want(http.StatusNoContent)
	fromImage := JSONf(`"size": 1, "imageRef": %s`, image)
	u.Post(cinder+"volumes", `{"volume": {`+fromImage+`}}`).Refused(400, "deactivated")
	u.Get("/image/v2/images/"+image+"/file").Refused(403, "deactivated")
	assert.Equal(t, "doubtful", string(c.admin.Get("/image/v2/images/"+image+"/file").Body))
	u.Post("/image/v2/images/"+image+"/actions/reactivate", "").Want(http.StatusNoContent)
	assert.Equal(t, "true", makeVolume(u, fromImage).show().Text("bootable"))
}

func cinderTypes(t *testing.T, c *cloud, u User) {
	assert.Equal(t, "local", u.Get(cinder+"types/default").Text("volume_type/name"))
	path := cinder + "types/" + c.admin.Post(cinder+"types",
		`{"volume_type": {"name": "gold", "is_public": false, "extra_specs": {"multiattach": "<is> True"}}}`).
		Want(http.StatusOK).Text("volume_type/id")
	const ofGold = `{"volume": {"size": 1, "volume_type": "gold"}}`
	u.Post(cinder+"volumes", ofGold).Refused(404, "gold could not be found")
	assert.NotContains(t, u.Get(cinder+"types").Each("volume_types", "name"), "gold")
	c.admin.Post(path+"/action", JSONf(`{"addProjectAccess": {"project": %s}}`, u.ProjectID)).Want(http.StatusAccepted)
	assert.JSONEq(t, `{}`, string(u.Get(path).Part("volume_type/extra_specs").Body))
	u.Post(cinder+"volumes", ofGold).Refused(400, "its extra spec multiattach")
	c.admin.Do(http.MethodPut, path+"/extra_specs/multiattach", `{"multiattach": "<is> False"}`).Want(http.StatusOK)

	v := makeVolume(u, `"size": 1, "volume_type": "gold"`)
	assert.Equal(t, "gold", v.show().Text("volume_type"))
	c.admin.Post(path+"/extra_specs", `{"extra_specs": {"volume_backend_name": "rbd"}}`).Refused(400, "in use")
	c.admin.Do(http.MethodDelete, path, "").Refused(400, "in use")
	c.admin.Do(http.MethodPut, path, `{"volume_type": {"name": "local"}}`).Refused(409, "already exists")
	c.admin.Do(http.MethodDelete, cinder+"types/rbd", "").Refused(400, "built in")
	c.admin.Do(http.MethodPut, cinder+"types/local", `{"volume_type": {"is_public": false}}`).Refused(400, "stay public")
	v.act(`{"os-retype": {"new_type": "local"}}`).Want(http.StatusAccepted)
	v.becomes("available")
	c.admin.Do(http.MethodDelete, path, "").Want(http.StatusAccepted)
}

func cinderQuotas(t *testing.T, c *cloud, u User) {
	path := cinder + "os-quota-sets/" + u.ProjectID
	limit := func(limits string) {
		c.admin.Do(http.MethodDelete, path, "").Want(http.StatusOK)
		c.admin.Do(http.MethodPut, path, `{"quota_set": {`+limits+`}}`).Want(http.StatusOK)
	}
	c.admin.Do(http.MethodPut, "/ferry/v1/quotas/"+u.ProjectID, `{"limits": {"disk_gigabytes": 2}}`).
		Want(http.StatusNoContent)
	limit(`"volumes": 2`)
	var admitted atomic.Int64
	var asking sync.WaitGroup
	for range 6 {
		asking.Go(func() {
			if u.Status(http.MethodPost, cinder+"volumes", `{"volume": {"size": 2}}`) == http.StatusAccepted {
				admitted.Add(1)
			}
		})
	}
	asking.Wait()
	assert.EqualValues(t, 2, admitted.Load())
	v := cinderItem{User: u, kind: "volume", id: u.Get(cinder + "volumes").Text("volumes/0/id")}
	v.becomes("available")
	for limits, cause := range map[string]string{
		`"gigabytes": 5`: "volume_gigabytes: that would make 6", `"snapshots": 0`: "volume_snapshots",
		`"gigabytes_local": 5`: "volume_gigabytes of the type",
	} {
		limit(limits)
		u.Post(cinder+"snapshots", JSONf(`{"snapshot": {"volume_id": %s}}`, v.id)).Refused(413, cause)
	}
	limit(`"per_volume_gigabytes": 2`)
	v.act(`{"os-extend": {"new_size": 3}}`).Refused(413, "per_volume_gigabytes")
	c.admin.Do(http.MethodPut, path, `{"quota_set": {"volumes_silver": 1}}`).Refused(400, "no such quota")

	v.snapshot("")
	v.attachTo(u.Boot("small", c.image), "")
	u.Boot("small", c.image) // The volume does not count against the quota of the servers' disks.
	assert.Equal(t, "6", u.Get(path+"?usage=True").Text("quota_set/gigabytes_local/in_use"))
	assert.Equal(t, "2", u.Get(cinder+"limits").Text("limits/absolute/totalVolumesUsed"))
	assert.Contains(t, string(u.Get("/ferry/v1/quotas/"+u.ProjectID).Body),
		`{"resource":"disk_gigabytes","limit":2,"used":2}`, "a reset of Cinder's quotas leaves the others")
	assert.Equal(t, "-1", c.admin.Get(cinder+"os-quota-sets/"+c.admin.ProjectID).Text("quota_set/volumes"))
}

func cinderAttachments(t *testing.T, c *cloud, u User) {
	s, other, v := u.Boot("small", c.image), u.Boot("small", c.image), makeVolume(u, `"size": 1`)
	v.askToAttach(s.As(u.At("2.48")), `, "tag": "db"`).Refused(400, "2.49")
	v.askToAttach(s.As(u.At("2.78")), `, "delete_on_termination": true`).Refused(400, "2.79")
	assert.Equal(t, "/dev/vdb", v.attachTo(s, `, "tag": "db", "delete_on_termination": true`).Text("device"))
	path := "servers/" + s.ID + "/os-volume_attachments/" + v.id
	for version, keys := range map[string]string{
		"2.69": "device id serverId volumeId", "2.70": "device id serverId tag volumeId",
		"2.79": "delete_on_termination device id serverId tag volumeId",
		"2.89": "attachment_id bdm_uuid delete_on_termination device serverId tag volumeId",
	} {
		var shown map[string]json.RawMessage
		require.NoError(t, json.Unmarshal(u.At(version).Get(path).Part("volumeAttachment").Body, &shown))
		assert.Equal(t, strings.Fields(keys), slices.Sorted(maps.Keys(shown)), version)
	}
	update := func(version, fields string) Reply {
		return u.At(version).Do(http.MethodPut, path, JSONf(`{"volumeAttachment": {"volumeId": %s`, v.id)+fields+"}}")
	}
	update("2.84", "").Refused(400, "swapping volumes")
	update("2.85", `, "device": "/dev/vdc"`).Refused(400, "only delete_on_termination")
	update("2.85", `, "tag": "db", "delete_on_termination": false`).Want(http.StatusAccepted)
	listed := u.Get("servers/detail")
	assert.JSONEq(t, `[]`, string(listed.Part("servers/0/os-extended-volumes:volumes_attached").Body))
	assert.JSONEq(t, JSONf(`[{"id": %s, "delete_on_termination": false}]`, v.id),
		string(listed.Part("servers/1/os-extended-volumes:volumes_attached").Body))
	assert.Equal(t, []string{s.ID}, atCinder(u, "3.27").Get(cinder+"attachments").Each("attachments", "instance"))

	// Whatever its label says, a volume that is attached stays so.
	asAdmin := v.as(c.admin)
	asAdmin.act(`{"os-reset_status": {"attach_status": "detached"}}`).Refused(400, "never changes an attachment")
	asAdmin.act(`{"os-reset_status": {"status": "available"}}`).Want(http.StatusAccepted)
	v.askToAttach(other, "").Refused(400, "attached")
	v.act(`{"os-reserve": null}`).Refused(400, "attached")
	v.act(`{"os-update_readonly_flag": {"readonly": true}}`).Refused(400, "attached")
	asAdmin.act(`{"os-force_delete": null}`).Refused(400, "attached")
	asAdmin.act(`{"os-reset_status": {"status": "in-use"}}`).Want(http.StatusAccepted)

	v.act(`{"os-extend": {"new_size": 2}}`).Want(http.StatusBadRequest)
	v.as(atCinder(u, "3.42")).act(`{"os-extend": {"new_size": 2}}`).Want(http.StatusAccepted)
	v.becomes("in-use")
	v.act(`{"os-detach": {"attachment_id": "another"}}`).Refused(404, "no attachment")
	v.act(`{"os-detach": {}}`).Want(http.StatusAccepted)
	v.becomes("available")
	u.Get(path).Refused(404, "not attached")
	v.act(JSONf(`{"os-attach": {"instance_uuid": %s, "mountpoint": "/dev/xvdc"}}`, other.ID)).Want(http.StatusAccepted)
	v.becomes("in-use")
	assert.Equal(t, []string{"/dev/vdc"},
		u.Get("servers/"+other.ID+"/os-volume_attachments").Each("volumeAttachments", "device"))
}

func cinderRefusals(t *testing.T, c *cloud, u User) {
	for fields, cause := range map[string]string{
		`"multiattach": true`: "multi-attach", `"group_id": "g"`: "groups", `"backup_id": "b"`: "backups",
		`"colour": 1`: "no such field", `"name": "a\u0000"`: "NUL", `"availability_zone": "mars"`: "mars",
		`"OS-SCH-HNT:scheduler_hints": {"same_host": ["v"]}`: "same_host",
	} {
		u.Post(cinder+"volumes", `{"volume": {"size": 1, `+fields+`}}`).Refused(400, cause)
	}
	u.Post(cinder+"volumes", `{"volume": {"size": 65537}}`).Refused(400, "between 1 and 65536")
	for path, cause := range map[string]string{
		"backups": "backups", "os-volume-transfer": "transfers", "groups": "groups", "qos-specs": "QoS",
		"attachments": "connecting to a volume", "types/local/encryption": "encryption",
	} {
		c.admin.Post(cinder+path, "{}").Refused(400, cause)
	}
	assert.Empty(t, u.Get(cinder+"volumes").Each("volumes", "id"))
	v := makeVolume(u, `"size": 1`)
	v.act(`{"revert": {"snapshot_id": "s"}}`).Refused(400, "reverting a volume to a snapshot")
	v.act(`{"os-volume_upload_image": {"image_name": "i", "disk_format": "vmdk"}}`).Refused(400, "raw or qcow2")
	v.act(`{"os-volume_upload_image": {"image_name": "i", "visibility": "public"}}`).Refused(400, "visibility")

	failure := `{"kind": "internal", "message": "it broke", "detail": "it broke on host1"}`
	require.NoError(t, c.backends.DB.Tx(t.Context(), func(tx *gorm.DB) error {
		return tx.Exec("UPDATE volumes SET fault = ? WHERE id = ?", failure, v.id).Error
	}))
	late := atCinder(u, "3.3")
	assert.Equal(t, []string{"it broke"}, late.Get(cinder+"messages").Each("messages", "user_message"))
	assert.Equal(t, "it broke on host1", c.admin.Get("/ferry/v1/volumes/"+v.id).Text("volume/fault"))
	atCinder(c.admin.NewTenant("stranger", "member"), "3.3").Get(cinder + "messages/" + v.id).Want(http.StatusNotFound)
	late.Do(http.MethodDelete, cinder+"messages/"+v.id, "").Want(http.StatusNoContent)
	assert.Empty(t, late.Get(cinder+"messages").Each("messages", "id"))

	c.admin.Do(http.MethodDelete, "/identity/v3/projects/"+u.ProjectID, "").Want(http.StatusNoContent)
	assert.Equal(t, "available", v.as(c.admin).show().Text("status"), "a volume outlives its project")
}
