package fleet

import (
	"errors"
	"fmt"
	"path"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
)

var errCountReached = errors.New("enough events have been shown")

func eventCommand() *cobra.Command {
	var after int64
	var count int
	watch := session.Command("watch [TAG]",
		"Follow the events, or those whose tags start as the glob TAG does", func(s *session.Session) error {
			pattern := strings.Trim(strings.Join(s.Args, ""), "/")
			if _, err := path.Match(pattern, ""); err != nil {
				return fmt.Errorf("%q is not a glob: %w", pattern, err)
			}
			err := s.API.WatchFleet(s.Ctx, after, func(e client.FleetEvent) error {
				if !tagMatches(pattern, e.Tag) {
					return nil
				}
				if err := s.PrintLine(e, output.LocalTime(e.At), e.Tag, e.User, e.Detail); err != nil {
					return err
				}
				count--
				if count == 0 {
					return errCountReached
				}
				return nil
			})
			if errors.Is(err, errCountReached) || s.Ctx.Err() != nil {
				return nil
			}
			return err
		})
	watch.Example = "  ferry event watch\n  ferry event watch 'job/*/ret'\n  ferry event watch key --after 0"
	watch.Flags().Int64Var(&after, "after", -1,
		"start after the event with this `ID`; 0 is the oldest that is kept, and -1 the latest")
	watch.Flags().IntVar(&count, "count", 0, "stop after this `NUMBER` of events")
	cmd := &cobra.Command{Use: "event", Short: "Follow what happens to jobs, minions, keys and scripts"}
	cmd.Example = "  ferry event watch 'job/*'"
	cmd.AddCommand(watch)
	return cmd
}

func tagMatches(pattern, tag string) bool {
	parts := strings.Split(tag, "/")
	matched, _ := path.Match(pattern, strings.Join(parts[:min(len(parts), strings.Count(pattern, "/")+1)], "/"))
	return matched || pattern == ""
}
