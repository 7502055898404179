package session

import (
	"cmp"
	"errors"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/client"
)

// login logs in to the cloud. It prompts for the password if nothing else is missing, as with a clouds.yaml
// that Horizon wrote.
func login(cmd *cobra.Command) (*client.Client, error) {
	cloud, _ := cmd.Flags().GetString("os-cloud")
	credentials, err := client.LoadCredentials(cloud)
	completing := strings.HasPrefix(strings.Join(os.Args[1:], " "), cobra.ShellCompRequestCmd)
	in, isFile := cmd.InOrStdin().(*os.File)
	if errors.Is(err, client.ErrNoPassword) && isFile && !completing && term.IsTerminal(int(in.Fd())) {
		credentials.Password, err = askPassword(cmd, in, cmp.Or(credentials.Username, credentials.UserID))
	}
	if err != nil {
		return nil, err
	}
	return client.Login(cmd.Context(), credentials)
}

// askPassword reads in raw mode, where Ctrl-C ends the read. Otherwise Ctrl-C would raise a signal, which the
// program catches, and the read would keep blocking.
func askPassword(cmd *cobra.Command, in *os.File, user string) (string, error) {
	state, err := term.MakeRaw(int(in.Fd()))
	if err != nil {
		return "", err
	}
	defer func() { _ = term.Restore(int(in.Fd()), state) }()
	password, err := term.NewTerminal(struct {
		io.Reader
		io.Writer
	}{in, cmd.ErrOrStderr()}, "").ReadPassword("Password of " + output.Printable(user) + ": ")
	if errors.Is(err, io.EOF) {
		err = errors.New("no password was given")
	}
	return password, err
}
