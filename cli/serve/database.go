package serve

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/catalog/identity"
	"github.com/ferry/ferry/conductor/doctor"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/schema"
	"github.com/ferry/ferry/internal/config"
)

// DatabaseCommand is `ferry db`.
func DatabaseCommand() *cobra.Command {
	var flags settings
	var cfg config.Config
	onDatabase := func(run func(*cobra.Command, *db.DB) (string, error)) func(*cobra.Command, []string) error {
		return func(cmd *cobra.Command, _ []string) (err error) {
			if cfg, err = flags.load(nil); err != nil {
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
			version, err := schema.Migrate(cmd.Context(), database)
			return fmt.Sprintf("The schema is at version %d.", version), err
		}),
	}
	var passwordFile string
	bootstrap := &cobra.Command{
		Use: "bootstrap", Short: "Create the user admin, or reset its password", Args: cobra.NoArgs,
		RunE: onDatabase(func(cmd *cobra.Command, database *db.DB) (string, error) {
			password, err := config.Secret("", passwordFile)
			if err := errors.Join(err, schema.Check(cmd.Context(), database)); err != nil {
				return "", err
			}
			err = identity.New(database, cfg.API).Bootstrap(cmd.Context(), password)
			return "The user admin can log in to the project admin.", err
		}),
	}
	bootstrap.Flags().StringVar(&passwordFile, "password-file", "", "the `FILE` that holds the password")
	_ = bootstrap.MarkFlagRequired("password-file")

	restored := &cobra.Command{
		Use:   "restored",
		Short: "Make a database that comes from a backup safe to use, before any role starts on it",
		Args:  cobra.NoArgs,
		RunE: onDatabase(func(cmd *cobra.Command, database *db.DB) (string, error) {
			if err := schema.Check(cmd.Context(), database); err != nil {
				return "", err
			}
			next := "Start the roles, then run `ferry doctor --repair`."
			if cfg.Failover.Enabled {
				next += "\nFailover is disarmed. Run `ferry failover arm` once the doctor has reached every host."
			}
			ended, err := doctor.AfterRestore(cmd.Context(), database, cfg.Failover.Enabled)
			return fmt.Sprintf("Operations that were under way at the backup, and are now ended: %d.\n%s", ended, next), err
		}),
	}

	cmd := &cobra.Command{Use: "db", Short: "Prepare the database"}
	cmd.Example = "  ferry db migrate --config ferry.toml"
	flags.bind(cmd)
	cmd.AddCommand(migrate, bootstrap, restored)
	return cmd
}
