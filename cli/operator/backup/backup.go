// Package backup holds `ferry backup`. Not for import by other programs.
package backup

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/cli/operator/progress"
	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
)

// Command returns `ferry backup`.
func Command() *cobra.Command {
	cmd := &cobra.Command{Use: "backup", Short: "Back servers up to the backup store, and restore them"}
	cmd.Example = "  ferry backup create web1\n  ferry backup restore web1-20260102-030405 --name web1-copy\n" +
		"  ferry backup schedule create nightly --tag prod --cron '30 2 * * *' --keep-daily 7"
	cmd.AddCommand(createCommand(), listCommand(), restoreCommand(), deleteCommand(), scheduleCommand(),
		session.Command("show BACKUP", "Show a backup", func(s *session.Session) error {
			backup, err := s.API.Backup(s.Ctx, s.Args[0])
			if err != nil {
				return err
			}
			return show(s, backup)
		}),
		session.WaitingCommand("verify BACKUP", "Read all that a backup needs, and check it", verify))
	return cmd
}

// await follows a backup's operation to its end, unless --no-wait was given.
func await(s *session.Session, backup client.Backup) (client.Backup, error) {
	if s.NoWait {
		return backup, nil
	}
	watch, done := progress.Watch(s.Notes)
	defer done()
	backup, err := s.API.WaitForBackup(s.Ctx, backup, watch)
	if errors.Is(err, context.Canceled) {
		err = fmt.Errorf("stopped waiting; the work goes on. See `ferry backup show %s`", backup.ID)
	}
	return backup, err
}

func awaitAndShow(s *session.Session, backup client.Backup, err error) error {
	if err == nil {
		backup, err = await(s, backup)
	}
	if err != nil {
		return err
	}
	return show(s, backup)
}

func createCommand() *cobra.Command {
	var options client.BackupOptions
	cmd := session.WaitingCommand("create SERVER", "Back a server's disks up", func(s *session.Session) error {
		server, err := s.API.Server(s.Ctx, s.Args[0])
		if err != nil {
			return err
		}
		options.Wait = !s.NoWait
		backup, err := s.API.CreateBackup(s.Ctx, server.ID, options)
		return awaitAndShow(s, backup, err)
	})
	cmd.Flags().StringVar(&options.Name, "name", "", "the backup's `NAME` (default: the server's, and the time)")
	return cmd
}

func verify(s *session.Session) error {
	backup, err := s.API.Backup(s.Ctx, s.Args[0])
	if err == nil {
		backup, err = s.API.VerifyBackup(s.Ctx, backup.ID)
	}
	return awaitAndShow(s, backup, err)
}

func deleteCommand() *cobra.Command {
	var yes bool
	cmd := session.WaitingCommand("delete BACKUP...", "Delete backups; the others stay whole",
		func(s *session.Session) error { return deleteBackups(s, yes) })
	yesFlag(cmd, &yes)
	return cmd
}

func yesFlag(cmd *cobra.Command, yes *bool) {
	cmd.Flags().BoolVarP(yes, "yes", "y", false, "do not ask")
}

// deleteBackups asks only on a terminal, since `ferry server delete` needs no --yes in a script either. Its JSON
// output lists the backups that were deleted.
func deleteBackups(s *session.Session, yes bool) error {
	var chosen []client.Backup
	var names []string
	for _, nameOrID := range s.Args {
		backup, err := s.API.Backup(s.Ctx, nameOrID)
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(chosen, func(b client.Backup) bool { return b.ID == backup.ID }) {
			chosen, names = append(chosen, backup), append(names, output.Printable(backup.Name))
		}
	}
	if !yes && term.IsTerminal(int(os.Stdin.Fd())) {
		if err := s.Confirm("Delete " + strings.Join(names, ", ") + " for good?"); err != nil {
			return err
		}
	}
	deleted := []client.Backup{}
	var failures error
	for _, backup := range chosen {
		deleting, err := s.API.DeleteBackup(s.Ctx, backup.ID)
		if err == nil {
			deleting, err = await(s, deleting)
		}
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", backup.Name, err))
			continue
		}
		deleting.Operation = nil
		deleted = append(deleted, deleting)
		if !s.NoWait {
			s.Note("Deleted %s.", backup.Name)
		}
	}
	return errors.Join(failures, s.Print(deleted))
}

func listCommand() *cobra.Command {
	var filter client.BackupFilter
	var schedule string
	cmd := session.Command("list [SERVER]", "List backups, newest first; the server may be gone",
		func(s *session.Session) error {
			if len(s.Args) > 0 {
				filter.Server = s.Args[0]
				// A server that has been renamed has backups under its earlier names.
				if server, err := s.API.Server(s.Ctx, s.Args[0]); err == nil {
					filter.Server = server.ID
				}
			}
			if schedule != "" {
				found, err := s.API.BackupSchedule(s.Ctx, schedule)
				if err != nil {
					return err
				}
				filter.ScheduleID = found.ID
			}
			backups, err := s.API.Backups(s.Ctx, filter)
			if err != nil {
				return err
			}
			t := output.Table{{"ID", "NAME", "SERVER", "STATUS", "CREATED", "STORED", "PROJECT"}}
			for _, b := range backups {
				t.Add(b.ID, b.Name, b.ServerName, b.Status, output.LocalTime(b.CreatedAt), output.Size(b.BytesStored),
					s.ProjectName(b.ProjectID))
			}
			return s.Print(backups, t)
		})
	cmd.Flags().StringVar(&filter.Status, "status", "", "list only those with this `STATUS`")
	cmd.Flags().StringVar(&schedule, "schedule", "", "list only those that this `SCHEDULE` has made")
	return cmd
}

func show(s *session.Session, b client.Backup) error {
	if s.JSON {
		return s.Print(b)
	}
	var t output.Table
	t.Field("ID", b.ID)
	t.Field("Name", b.Name)
	t.Field("Status", b.Status)
	t.Field("Problem", b.Problem)
	t.Field("Server", fmt.Sprintf("%s (%s)", b.ServerName, b.ServerID))
	t.Field("Project", s.ProjectName(b.ProjectID))
	t.Field("Schedule", b.ScheduleID)
	t.Field("Created", output.LocalTime(b.CreatedAt))
	if b.Imported {
		t.Field("Origin", "found in the store")
	}
	if b.DiskBytes > 0 {
		kind, filesystems := "full: "+b.FullReason, "not frozen"
		if b.Incremental {
			kind = "incremental"
		}
		if b.Frozen {
			filesystems = "frozen"
		}
		t.Field("Kind", kind)
		t.Field("Filesystems", filesystems)
		t.Field("Disks", output.Size(b.DiskBytes))
		t.Field("Read", output.Size(b.BytesRead))
		t.Field("Stored", output.Size(b.BytesStored))
	}
	if b.Volumes != nil {
		t.Field("Volumes", strings.Join(b.Volumes.Held, ", "))
		t.Field("Not held, in Ceph", strings.Join(b.Volumes.LeftOut, ", "))
	}
	if b.VerifiedAt != nil {
		t.Field("Verified", output.LocalTime(*b.VerifiedAt))
	}
	return s.Print(b, t)
}
