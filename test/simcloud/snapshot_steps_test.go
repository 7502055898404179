package simcloud_test

import . "github.com/ferry/ferry/test/apitest"

func snapshotNamed(name string) func(Server) Reply {
	return func(s Server) Reply { return s.Snapshot(name) }
}

var snapshotScenarios = withEveryScenario([]scenario{
	requestScenario("snapshot", snapshotNamed("a")),
	requestScenario("delete a snapshot", snapshotNamed("a"), snapshotNamed("b"),
		func(s Server) Reply { return s.DeleteSnapshot("a") }),
	requestScenario("rollback", snapshotNamed("a"), func(s Server) Reply { return s.RollBack("a", `{"discard": true}`) }),
},
	requestScenario("snapshot stopped", func(s Server) Reply { return s.Act(Stop) }, snapshotNamed("a")),
	requestScenario("rollback and keep", snapshotNamed("a"), func(s Server) Reply { return s.RollBack("a", `{}`) }),
	requestScenario("migrate with a snapshot", snapshotNamed("a"), func(s Server) Reply { return s.Act(Migrate) }),
	requestScenario("live with a snapshot", snapshotNamed("a"), func(s Server) Reply { return s.Act(MigrateLive) }),
)
