package conductor

import (
	"github.com/ferry/ferry/conductor/backup"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

func (s *services) addBackups() {
	backups := backup.New(s.gate, s.agents, s.lifecycles, s.rebuilds, s.cfg, s.log)
	rpc.HandleAction(s.node, wire.CreateBackup, backups.Create)
	rpc.HandleAction(s.node, wire.VerifyBackup, backups.Verify)
	rpc.HandleAction(s.node, wire.DeleteBackup, backups.Delete)
	rpc.HandleAction(s.node, wire.RestoreBackup, backups.Restore)
	rpc.HandleAction(s.node, wire.ImportBackups, backups.Import)
	rpc.HandleAction(s.node, wire.CreateBackupSchedule, backups.CreateSchedule)
	rpc.HandleAction(s.node, wire.UpdateBackupSchedule, backups.UpdateSchedule)
	rpc.HandleAction(s.node, wire.RunBackupSchedule, backups.RunSchedule)
	rpc.HandleAction(s.node, wire.DeleteBackupSchedule, backups.DeleteSchedule)
	s.doctors.AddCheck(backups.Findings)
	s.loops = append(s.loops, backups.RunSchedules, backups.RunStoreChecks)
}
