package session

import (
	"cmp"
	"errors"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/internal/config"
)

const defaultConfig = "/etc/ferry/ferry.toml"

// WithLocal adds --local, with which a command uses the socket of the master on this machine instead of the
// API.
func WithLocal(cmd *cobra.Command) *cobra.Command {
	flags := cmd.PersistentFlags()
	flags.Bool("local", false, "use the socket of the master on this machine, which needs no API, database or broker")
	flags.String("config", "",
		"with --local, the master's configuration `FILE` (default: the socket in $FERRY_MASTER_SOCKET, else "+
			defaultConfig+")")
	return cmd
}

// connect logs in, unless --local says to use the master's socket.
func connect(cmd *cobra.Command) (*client.Client, error) {
	if local, _ := cmd.Flags().GetBool("local"); !local {
		return login(cmd)
	}
	path, _ := cmd.Flags().GetString("config")
	socket := os.Getenv("FERRY_MASTER_SOCKET")
	if path != "" || socket == "" {
		cfg, err := config.Load(cmp.Or(path, defaultConfig))
		if err != nil && (path != "" || !errors.Is(err, fs.ErrNotExist)) {
			return nil, err
		}
		socket = cfg.Master.Socket()
	}
	if _, err := os.Stat(socket); err != nil {
		return nil, errors.New(
			"--local works on the master's own machine, as its user or root; give its --config if it is here: " +
				err.Error(),
		)
	}
	return client.DialMaster(socket), nil
}
