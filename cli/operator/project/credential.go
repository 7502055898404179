package project

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
)

func credentialCommand() *cobra.Command {
	var credential client.ApplicationCredential
	var roles []string
	create := session.Command("create NAME",
		"Make one for your project, and show its secret, once", func(s *session.Session) error {
			credential.Name = s.Args[0]
			for _, role := range roles {
				credential.Roles = append(credential.Roles, client.Role{Name: role})
			}
			made, err := s.API.CreateApplicationCredential(s.Ctx, credential)
			if err != nil {
				return err
			}
			s.Note("Put these in clouds.yaml, with auth_type: v3applicationcredential. The secret is not shown again.")
			return s.Print(made, output.Table{
				{"application_credential_id:", made.ID}, {"application_credential_secret:", made.Secret},
			})
		})
	create.Flags().StringArrayVar(&roles, "role", nil, "give it only this `ROLE` of yours; repeat for more")
	create.Flags().Var(session.TimeFlag{At: &credential.ExpiresAt}, "expires",
		"end it at this `TIME`: \"2027-01-31 05:00\", or a duration such as 720h")
	create.Flags().StringVar(&credential.Description, "description", "", "the `TEXT` that says what it is for")
	cmd := &cobra.Command{
		Use: "credential", Short: "Keep application credentials, with which programs log in without your password",
	}
	cmd.Example = "  ferry credential create ci --role member --expires 720h\n  ferry credential delete ci"
	cmd.AddCommand(create, session.Command("list", "List yours", listCredentials),
		session.Command("delete NAME", "Revoke one, and the tokens that it gave", func(s *session.Session) error {
			return s.API.DeleteApplicationCredential(s.Ctx, s.Args[0])
		}))
	return cmd
}

func listCredentials(s *session.Session) error {
	credentials, err := s.API.ApplicationCredentials(s.Ctx)
	if err != nil {
		return err
	}
	t := output.Table{{"ID", "NAME", "PROJECT", "ROLES", "EXPIRES", "DESCRIPTION"}}
	for _, c := range credentials {
		expires, roles := "never", make([]string, len(c.Roles))
		if c.ExpiresAt != nil {
			expires = output.LocalTime(*c.ExpiresAt)
		}
		for i, role := range c.Roles {
			roles[i] = role.Name
		}
		t.Add(c.ID, c.Name, s.ProjectName(c.ProjectID), strings.Join(roles, ", "), expires, c.Description)
	}
	return s.Print(credentials, t)
}
