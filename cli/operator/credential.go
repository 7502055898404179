package operator

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/client"
)

func credentialCommand() *cobra.Command {
	var credential client.ApplicationCredential
	var roles []string
	create := command("create NAME", "Make one for your project, and show its secret, once", func(s *session) error {
		credential.Name = s.args[0]
		for _, role := range roles {
			credential.Roles = append(credential.Roles, client.Role{Name: role})
		}
		made, err := s.api.CreateApplicationCredential(s.ctx, credential)
		if err != nil {
			return err
		}
		s.note("Put these in clouds.yaml, with auth_type: v3applicationcredential. The secret is not shown again.")
		return s.print(made, table{{"application_credential_id:", made.ID}, {"application_credential_secret:", made.Secret}})
	})
	create.Flags().StringArrayVar(&roles, "role", nil, "give it only this `ROLE` of yours; repeat for more")
	create.Flags().Var(timeFlag{&credential.ExpiresAt}, "expires", "end it at this `TIME`: \"2027-01-31 05:00\", or a duration such as 720h")
	create.Flags().StringVar(&credential.Description, "description", "", "the `TEXT` that says what it is for")
	cmd := &cobra.Command{Use: "credential", Short: "Keep application credentials, with which programs log in without your password"}
	cmd.Example = "  ferry credential create ci --role member --expires 720h\n  ferry credential delete ci"
	cmd.AddCommand(create, command("list", "List yours", (*session).listCredentials),
		command("delete NAME", "Revoke one, and the tokens that it gave", func(s *session) error { return s.api.DeleteApplicationCredential(s.ctx, s.args[0]) }))
	return cmd
}

func (s *session) listCredentials() error {
	credentials, err := s.api.ApplicationCredentials(s.ctx)
	if err != nil {
		return err
	}
	t := table{{"ID", "NAME", "PROJECT", "ROLES", "EXPIRES", "DESCRIPTION"}}
	for _, c := range credentials {
		expires, roles := "never", make([]string, len(c.Roles))
		if c.ExpiresAt != nil {
			expires = localTime(*c.ExpiresAt)
		}
		for i, role := range c.Roles {
			roles[i] = role.Name
		}
		t.add(c.ID, c.Name, s.projectName(c.ProjectID), strings.Join(roles, ", "), expires, c.Description)
	}
	return s.print(credentials, t)
}
