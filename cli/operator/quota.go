package operator

import (
	"cmp"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/client"
)

func quotaCommand() *cobra.Command {
	var change client.QuotaChange
	set := command("set PROJECT RESOURCE=LIMIT...", "Set limits; -1 is none", func(s *session) error {
		id, err := s.quotaHolder()
		given, pairsErr := pairs(s.args[1:])
		change.Limits = map[string]int64{}
		for resource, text := range given {
			var bad error
			if change.Limits[resource], bad = strconv.ParseInt(text, 10, 64); bad != nil {
				err = fmt.Errorf("the limit of %s is %.40q, but must be a whole number", resource, text)
			}
		}
		if err = cmp.Or(err, pairsErr); err == nil {
			err = s.api.SetQuotas(s.ctx, id, change)
		}
		if err != nil {
			return err
		}
		return s.showQuotas()
	})
	set.Flags().BoolVar(&change.Force, "force", false, "allow a limit below what is in use")
	cmd := &cobra.Command{Use: "quota", Short: "Show and set what a project may have; the project `default` stands for those with no limits of their own"}
	cmd.Example = "  ferry quota show\n  ferry quota set web images=20 disk_gigabytes=500"
	cmd.AddCommand(set, command("show [PROJECT]", "Show the limits and what is in use", (*session).showQuotas))
	return cmd
}

func (s *session) quotaHolder() (string, error) {
	switch {
	case len(s.args) == 0:
		return s.api.CurrentProject().ID, nil
	case s.args[0] == "default":
		if project, err := s.api.Project(s.ctx, "default"); err == nil && project.ID != "default" {
			return "", fmt.Errorf("default names both the defaults and a project; give the project's id, %s, or rename the project", project.ID)
		}
		return s.args[0], nil
	}
	return s.projectID(s.args[0])
}

func (s *session) showQuotas() error {
	id, err := s.quotaHolder()
	if err != nil {
		return err
	}
	quotas, err := s.api.Quotas(s.ctx, id)
	if err != nil {
		return err
	}
	t := table{{"RESOURCE", "IN USE", "LIMIT"}}
	for _, q := range quotas {
		used, limit := "-", "none"
		if q.Used != nil {
			used = fmt.Sprint(*q.Used)
		}
		if q.Limit >= 0 {
			limit = fmt.Sprint(q.Limit)
		}
		t.add(q.Resource, used, limit)
	}
	return s.print(quotas, t)
}
