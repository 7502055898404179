package simcloud_test

import (
	"net/http"
	"time"

	. "github.com/ferry/ferry/test/apitest"
)

// withPreciousVolume returns a scenario that tests the last action on a server with a precious volume.
func withPreciousVolume(name, kind string, actions ...string) scenario {
	return volumeScenario(name, kind, true, func(c *cloud, s Server, _ Volume) func() Reply {
		for _, action := range actions[:len(actions)-1] {
			c.accepts(s, action)
			c.waitUntilIdle()
		}
		return func() Reply { return s.At("2.91").Post("servers/"+s.ID+"/action", actions[len(actions)-1]) }
	})
}

func volumeBackedScenario(name, kind string, action func(*cloud) string) scenario {
	return scenario{name, func(c *cloud) func() {
		s := c.admin.Create("server", "small", "", mappings(c.bootImage(kind, "")))
		c.waitUntilIdle()
		c.preciousIn(s, kind)
		return func() { c.accepts(s.As(c.admin.At("2.93")), action(c)) }
	}}
}

func buildWithVolumes(kind string) func(*cloud, Server, Volume) func() Reply {
	return func(c *cloud, _ Server, v Volume) func() Reply {
		return func() Reply {
			return c.admin.Post("servers",
				`{"server": {"name": "n", "flavorRef": "small", "networks": "none", "host": "host2"`+
					mappings(c.bootImage(kind, ""), mapped("volume", v.ID, ""))+"}}")
		}
	}
}

func deleteServer(_ *cloud, s Server, _ Volume) func() Reply {
	return func() Reply { return s.Do(http.MethodDelete, "servers/"+s.ID, "") }
}

// offloadWithVolume leaves the conductor without offloads of its own, so it must be the last of its part.
var offloadWithVolume = scenario{"offload with a volume", func(c *cloud) func() {
	if wait := &c.cfg.Conductor.ShelvedOffloadTime; wait.Duration == 0 {
		wait.Duration = -time.Second
		c.interceptConductor(c.interceptor)
	}
	return withPreciousVolume("", "local", Shelve, Offload).prepare(c)
}}

func reimage(c *cloud) string { return RebuildFrom(c.image, "") }

func imageOfVolumes(*cloud) string { return `{"createImage": {"name": "saved"}}` }

const unshelveElsewhere = `{"unshelve": {"host": "host2"}}`

var serverVolumeScenarios = append(withEveryScenario([]scenario{
	volumeScenario("build with volumes", "local", false, buildWithVolumes("local")),
	volumeScenario("delete with a volume", "local", true, deleteServer),
	withPreciousVolume("shelve with a volume", "local", Shelve),
	withPreciousVolume("unshelve with a volume", "local", Shelve, unshelveElsewhere),
	volumeBackedScenario("reimage a boot volume", "local", reimage),
	volumeBackedScenario("image of volumes", "local", imageOfVolumes),
},
	volumeScenario("build with rbd volumes", "rbd", false, buildWithVolumes("rbd")),
	volumeScenario("delete with an rbd volume", "rbd", true, deleteServer),
	withPreciousVolume("unshelve with an rbd volume", "rbd", Shelve, unshelveElsewhere),
	volumeBackedScenario("reimage an rbd boot volume", "rbd", reimage),
	volumeBackedScenario("image of rbd volumes", "rbd", imageOfVolumes),
), offloadWithVolume)
