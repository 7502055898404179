package backup

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
)

func scheduleCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "schedule", Short: "Back a server, a tag or a project up at set times"}
	create := session.Command("create NAME", "Add a schedule", func(s *session.Session) error {
		options, err := applyFlags(s, client.BackupScheduleOptions{Name: s.Args[0]})
		if err != nil {
			return err
		}
		schedule, err := s.API.CreateBackupSchedule(s.Ctx, options)
		return showSchedule(s, schedule, err)
	})
	create.Example = "  ferry backup schedule create nightly --tag prod --cron '30 2 * * *' --keep-daily 7"
	addScheduleFlags(create)
	create.MarkFlagsOneRequired("cron")
	create.MarkFlagsOneRequired("server", "tag", "project")
	set := onSchedule("set", "Change a schedule; a new retention applies at once",
		func(s *session.Session, schedule client.BackupSchedule) error {
			options, err := applyFlags(s, schedule.BackupScheduleOptions)
			if err == nil {
				schedule, err = s.API.UpdateBackupSchedule(s.Ctx, schedule.ID, options)
			}
			return showSchedule(s, schedule, err)
		})
	addScheduleFlags(set)
	set.Flags().String("name", "", "a new `NAME`")
	cmd.AddCommand(create, set, session.Command("list", "List schedules", listSchedules),
		onSchedule("show", "Show a schedule, and the backups that it has yet to make",
			func(s *session.Session, schedule client.BackupSchedule) error { return showSchedule(s, schedule, nil) }),
		onSchedule("run", "Make a schedule's backups due now, without waiting for them",
			func(s *session.Session, schedule client.BackupSchedule) error {
				schedule, err := s.API.RunBackupSchedule(s.Ctx, schedule.ID)
				return showSchedule(s, schedule, err)
			}),
		onSchedule("delete", "Delete a schedule, and keep its backups",
			func(s *session.Session, schedule client.BackupSchedule) error {
				if err := s.API.DeleteBackupSchedule(s.Ctx, schedule.ID); err != nil {
					return err
				}
				return s.Print(schedule)
			}))
	return cmd
}

func onSchedule(verb, short string, run func(*session.Session, client.BackupSchedule) error) *cobra.Command {
	return session.Command(verb+" SCHEDULE", short, func(s *session.Session) error {
		schedule, err := s.API.BackupSchedule(s.Ctx, s.Args[0])
		if err != nil {
			return err
		}
		return run(s, schedule)
	})
}

func addScheduleFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.String("server", "", "back up this `SERVER`")
	flags.String("tag", "", "back up the project's servers that have this `TAG`")
	flags.String("project", "", "back up all of this `PROJECT`, or look there for the tag")
	flags.String("cron", "", "when, as crontab's five `FIELDS` or a word such as @daily")
	flags.String("time-zone", "", "the `ZONE` of those times, such as Europe/Berlin (default: UTC)")
	flags.Int64("keep-last", 0, "keep the last `N` backups of each server (with no --keep option, all are kept)")
	flags.Int64("keep-daily", 0, "keep the newest backup of each of `N` days")
	flags.Int64("keep-weekly", 0, "keep the newest backup of each of `N` weeks")
	flags.Int64("keep-monthly", 0, "keep the newest backup of each of `N` months")
	cmd.MarkFlagsMutuallyExclusive("server", "tag")
}

// applyFlags changes the options whose flags were given.
func applyFlags(s *session.Session, o client.BackupScheduleOptions) (_ client.BackupScheduleOptions, err error) {
	if slices.ContainsFunc([]string{"server", "tag", "project"}, s.Flags.Changed) {
		o.ServerID, o.Tag = "", ""
	}
	for name, value := range map[string]*string{
		"name": &o.Name, "server": &o.ServerID, "tag": &o.Tag, "project": &o.ProjectID,
		"cron": &o.Cron, "time-zone": &o.TimeZone,
	} {
		if !s.Flags.Changed(name) {
			continue
		}
		// An empty server or tag would stand for the whole project.
		if *value = s.Flags.Lookup(name).Value.String(); *value == "" {
			return o, fmt.Errorf("--%s is empty", name)
		}
	}
	for name, count := range map[string]*int64{
		"keep-last":    &o.Keep.Last,
		"keep-daily":   &o.Keep.Daily,
		"keep-weekly":  &o.Keep.Weekly,
		"keep-monthly": &o.Keep.Monthly,
	} {
		if s.Flags.Changed(name) {
			*count, _ = s.Flags.GetInt64(name) // This fails only for a flag of another type.
		}
	}
	if s.Flags.Changed("project") {
		o.ProjectID, err = s.ProjectID(o.ProjectID)
	}
	if err == nil && s.Flags.Changed("server") {
		var server client.Server
		server, err = s.API.Server(s.Ctx, o.ServerID)
		o.ServerID = server.ID
	}
	return o, err
}

func listSchedules(s *session.Session) error {
	schedules, err := s.API.BackupSchedules(s.Ctx)
	if err != nil {
		return err
	}
	t := output.Table{{"NAME", "STATE", "BACKS UP", "WHEN", "KEEPS", "NEXT RUN", "PROJECT"}}
	for _, v := range schedules {
		t.Add(v.Name, v.State, describeTarget(s, v), v.Cron+" "+v.TimeZone, describeRetention(v.Keep),
			output.LocalTime(v.NextRunAt), s.ProjectName(v.ProjectID))
	}
	return s.Print(schedules, t)
}

// showSchedule returns err instead, if there is one.
func showSchedule(s *session.Session, schedule client.BackupSchedule, err error) error {
	if err != nil {
		return err
	}
	var t output.Table
	t.Field("ID", schedule.ID)
	t.Field("Name", schedule.Name)
	t.Field("State", schedule.State)
	t.Field("Project", s.ProjectName(schedule.ProjectID))
	t.Field("Backs up", describeTarget(s, schedule))
	t.Field("When", schedule.Cron+" "+schedule.TimeZone)
	t.Field("Keeps", describeRetention(schedule.Keep))
	if schedule.LastRunAt != nil {
		t.Field("Last run", output.LocalTime(*schedule.LastRunAt))
	}
	t.Field("Next run", output.LocalTime(schedule.NextRunAt))
	if len(schedule.Due) == 0 {
		return s.Print(schedule, t)
	}
	due := output.Table{{"SERVER", "DUE SINCE", "STATE", "NOTE"}}
	for _, d := range schedule.Due {
		note := cmp.Or(d.Problem, "waiting for its turn")
		if d.BackupID != "" {
			note = "being backed up"
		}
		due.Add(d.ServerName, output.LocalTime(d.DueAt), d.State, note)
	}
	return s.Print(schedule, t, due)
}

func describeTarget(s *session.Session, schedule client.BackupSchedule) string {
	switch {
	case schedule.Tag != "":
		return "tag " + schedule.Tag
	case schedule.ServerID == "":
		return "the project"
	case s.JSON:
		return ""
	}
	server, _ := s.API.Server(s.Ctx, schedule.ServerID) // A server that is gone is shown by its id.
	return "server " + cmp.Or(server.Name, schedule.ServerID)
}

func describeRetention(keep client.BackupRetention) string {
	var parts []string
	for i, count := range []int64{keep.Last, keep.Daily, keep.Weekly, keep.Monthly} {
		if count > 0 {
			parts = append(parts, fmt.Sprintf([]string{"last %d", "%d daily", "%d weekly", "%d monthly"}[i], count))
		}
	}
	return cmp.Or(strings.Join(parts, ", "), "all")
}
