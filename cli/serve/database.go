package serve

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/catalog/identity"
	"github.com/ferry/ferry/db"
)

// DatabaseCommand is `ferry db`.
func DatabaseCommand() *cobra.Command {
	var flags settings
	onDatabase := func(run func(*cobra.Command, *db.DB) (string, error)) func(*cobra.Command, []string) error {
		return func(cmd *cobra.Command, _ []string) error {
			cfg, err := flags.load()
			if err != nil {
				return err
			}
			database, err := openDatabase(cmd.Context(), cfg.Database)
			if err != nil {
				return err
			}
			result, err := run(cmd, database)
			if err == nil {
				_, err = fmt.Fprintln(cmd.OutOrStdout(), result)
			}
			return errors.Join(err, database.Close())
		}
	}
	migrate := &cobra.Command{
		Use: "migrate", Short: "Create the schema, or bring it up to this release", Args: cobra.NoArgs,
		RunE: onDatabase(func(cmd *cobra.Command, database *db.DB) (string, error) {
			version, err := database.Migrate(cmd.Context())
			return fmt.Sprintf("The schema is at version %d.", version), err
		}),
	}
	var passwordFile string
	bootstrap := &cobra.Command{
		Use: "bootstrap", Short: "Create the user admin, or reset its password", Args: cobra.NoArgs,
		RunE: onDatabase(func(cmd *cobra.Command, database *db.DB) (string, error) {
			password, err := os.ReadFile(passwordFile)
			if err := errors.Join(err, database.CheckSchema(cmd.Context())); err != nil {
				return "", err
			}
			line := strings.TrimRight(strings.TrimPrefix(string(password), "\ufeff"), "\r\n")
			return "The user admin can log in to the project admin.", identity.New(database, 0).Bootstrap(cmd.Context(), line)
		}),
	}
	bootstrap.Flags().StringVar(&passwordFile, "password-file", "", "the `FILE` that holds the password")
	_ = bootstrap.MarkFlagRequired("password-file")

	cmd := &cobra.Command{Use: "db", Short: "Prepare the database"}
	cmd.Example = "  ferry db migrate --config ferry.toml"
	flags.bind(cmd)
	cmd.AddCommand(migrate, bootstrap)
	return cmd
}
