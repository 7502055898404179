package apitest

import "net/http"

func (s Server) snapshotsPath() string { return "/ferry/v1/servers/" + s.ID + "/snapshots" }

// Snapshot asks for a snapshot.
func (s Server) Snapshot(name string) Reply {
	return s.Post(s.snapshotsPath(), JSONf(`{"name": %s}`, name))
}

// Snapshots lists the server's snapshots.
func (s Server) Snapshots() Reply { return s.Get(s.snapshotsPath()) }

// RollBack asks for a rollback with these options.
func (s Server) RollBack(name, options string) Reply {
	return s.Post(s.snapshotsPath()+"/"+name+"/rollback", options)
}

// DeleteSnapshot asks for a snapshot's deletion.
func (s Server) DeleteSnapshot(name string) Reply {
	return s.Do(http.MethodDelete, s.snapshotsPath()+"/"+name, "")
}
