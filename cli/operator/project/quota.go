package project

import (
	"cmp"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
)

func quotaCommand() *cobra.Command {
	var change client.QuotaChange
	set := session.Command("set PROJECT RESOURCE=LIMIT...", "Set limits; -1 is none", func(s *session.Session) error {
		id, err := quotaProjectID(s)
		given, pairsErr := session.ParseKeyValues(s.Args[1:])
		change.Limits = map[string]int64{}
		for resource, text := range given {
			var parseErr error
			change.Limits[resource], parseErr = strconv.ParseInt(text, 10, 64)
			if parseErr != nil {
				err = fmt.Errorf("the limit of %s is %.40q, but must be a whole number", resource, text)
			}
		}
		err = cmp.Or(err, pairsErr)
		if err == nil {
			err = s.API.SetQuotas(s.Ctx, id, change)
		}
		if err != nil {
			return err
		}
		return showQuotas(s)
	})
	set.Flags().BoolVar(&change.Force, "force", false, "allow a limit below what is in use")
	cmd := &cobra.Command{
		Use:   "quota",
		Short: "Show and set what a project may have; the project `default` stands for those with no limits of their own",
	}
	cmd.Example = "  ferry quota show\n  ferry quota set web images=20 disk_gigabytes=500"
	cmd.AddCommand(set, session.Command("show [PROJECT]", "Show the limits and what is in use", showQuotas))
	return cmd
}

func quotaProjectID(s *session.Session) (string, error) {
	switch {
	case len(s.Args) == 0:
		return s.API.CurrentProject().ID, nil
	case s.Args[0] == "default":
		project, err := s.API.Project(s.Ctx, "default")
		if err == nil && project.ID != "default" {
			return "", fmt.Errorf(
				"default names both the defaults and a project; give the project's id, %s, or rename the project",
				project.ID,
			)
		}
		return s.Args[0], nil
	}
	return s.ProjectID(s.Args[0])
}

func showQuotas(s *session.Session) error {
	id, err := quotaProjectID(s)
	if err != nil {
		return err
	}
	quotas, err := s.API.Quotas(s.Ctx, id)
	if err != nil {
		return err
	}
	t := output.Table{{"RESOURCE", "IN USE", "LIMIT"}}
	for _, q := range quotas {
		used, limit := "-", "none"
		if q.Used != nil {
			used = fmt.Sprint(*q.Used)
		}
		if q.Limit >= 0 {
			limit = fmt.Sprint(q.Limit)
		}
		t.Add(q.Resource, used, limit)
	}
	return s.Print(quotas, t)
}
