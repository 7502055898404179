package simcloud_test

import (
	"net/http"

	. "github.com/ferry/ferry/test/apitest"
)

// volumeScenario prepares a server on host1 with a precious volume, which is then detached unless attached is set.
func volumeScenario(name, kind string, attached bool, prepare func(*cloud, Server, Volume) func() Reply) scenario {
	return scenario{name, func(c *cloud) func() {
		s := c.serverOn("host1")
		v := c.preciousIn(s, kind)
		if !attached {
			s.Detach(v)
		}
		request := prepare(c, s, v)
		c.waitUntilIdle()
		return func() {
			// An attach that fails before the API has answered gives its reason at once.
			if reply := request(); reply.Status >= http.StatusMultipleChoices {
				reply.Refused(http.StatusConflict, "an injected failure")
			}
		}
	}}
}

func attachElsewhere(c *cloud, _ Server, v Volume) func() Reply {
	other := c.serverOn("host2")
	return func() Reply { return other.AskToAttach(v, "") }
}

func detachVolume(_ *cloud, s Server, v Volume) func() Reply {
	return func() Reply { return s.AskToDetach(v) }
}

func extendVolume(_ *cloud, _ Server, v Volume) func() Reply {
	return func() Reply { return v.Extend(2) }
}

func snapshotVolume(_ *cloud, _ Server, v Volume) func() Reply {
	return func() Reply { return v.AskForSnapshot(precious) }
}

func cloneVolume(kind string) func(*cloud, Server, Volume) func() Reply {
	return func(_ *cloud, _ Server, v Volume) func() Reply {
		return func() Reply {
			return v.AskForVolume(JSONf(`"name": %s, "source_volid": %s, "volume_type": %s`, precious, v.ID, kind))
		}
	}
}

func uploadVolume(_ *cloud, _ Server, v Volume) func() Reply {
	return func() Reply { return v.Act(`{"os-volume_upload_image": {"image_name": "saved", "force": true}}`) }
}

func moveVolume(_ *cloud, _ Server, v Volume) func() Reply {
	return func() Reply { return v.Act(`{"os-migrate_volume": {"host": "host2"}}`) }
}

func deleteWithSnapshot(_ *cloud, _ Server, v Volume) func() Reply {
	v.Snapshot(precious)
	return func() Reply { return v.AskToDelete("?cascade=true") }
}

const forceDetach = `{"os-force_detach": {}}`

// forcedDetach brings the host back at once, since the operation waits for it. It stays forced down until the end.
func forcedDetach(c *cloud, _ Server, v Volume) func() Reply {
	c.loseHost("host1")
	return func() Reply {
		defer c.startAgent("host1")
		return v.Act(forceDetach)
	}
}

var attachScenarios = withEveryScenario([]scenario{
	volumeScenario("attach a volume", "local", false, attachElsewhere),
	volumeScenario("detach a volume", "local", true, detachVolume),
},
	volumeScenario("attach an rbd volume", "rbd", false, attachElsewhere),
	volumeScenario("detach an rbd volume", "rbd", true, detachVolume),
)

var forcedDetachScenarios = withEveryScenario([]scenario{
	volumeScenario("force an rbd volume off", "rbd", true, forcedDetach),
}, volumeScenario("force a volume off", "local", true, forcedDetach))

var volumeScenarios = withEveryScenario([]scenario{
	volumeScenario("snapshot an attached volume", "local", true, snapshotVolume),
	volumeScenario("extend an attached volume", "local", true, extendVolume),
	volumeScenario("upload a volume", "local", false, uploadVolume),
	volumeScenario("move a volume", "local", false, moveVolume),
	volumeScenario("delete a volume", "local", false, deleteWithSnapshot),
},
	volumeScenario("clone a volume", "local", false, cloneVolume("local")),
	volumeScenario("clone an attached volume to rbd", "local", true, cloneVolume("rbd")),
	volumeScenario("clone an rbd volume", "rbd", false, cloneVolume("rbd")),
	volumeScenario("snapshot an rbd volume", "rbd", true, snapshotVolume),
	volumeScenario("extend a volume", "local", false, extendVolume),
	volumeScenario("upload an attached volume", "local", true, uploadVolume),
	volumeScenario("delete an rbd volume", "rbd", false, deleteWithSnapshot),
)
