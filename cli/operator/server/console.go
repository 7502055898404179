package server

import (
	"bytes"
	"context"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/cli/operator/session"
)

// detachKey is Ctrl-], as in virsh and telnet.
const detachKey = 0x1d

// outputGracePeriod is how long the guest's output is still shown after piped input has ended.
const outputGracePeriod = 2 * time.Second

func consoleCommand() *cobra.Command {
	return session.Command("console SERVER", "Attach to a server's serial port; Ctrl-] detaches", attach)
}

func attach(s *session.Session) error {
	server, err := s.API.Server(s.Ctx, s.Args[0])
	if err != nil {
		return err
	}
	ctx, detach := context.WithCancel(s.Ctx)
	defer detach()
	console, err := s.API.Console(ctx, server.ID)
	if err != nil {
		return err
	}
	if stdin := int(os.Stdin.Fd()); term.IsTerminal(stdin) {
		s.Note("Attached to %s. Ctrl-] detaches.", output.Printable(server.Name))
		oldState, err := term.MakeRaw(stdin)
		if err != nil {
			return err
		}
		defer func() { _ = term.Restore(stdin, oldState); s.Note("") }()
	}
	failed := make(chan error, 1)
	go func() {
		failed <- forwardStdin(console)
		detach()
	}()
	_, err = io.Copy(s.Out, console)
	if ctx.Err() == nil {
		return err
	}
	select {
	case err := <-failed:
		return err
	default:
		return nil
	}
}

func forwardStdin(console io.Writer) error {
	for buffer := make([]byte, 4096); ; {
		n, readErr := os.Stdin.Read(buffer)
		keys, _, detached := bytes.Cut(buffer[:n], []byte{detachKey})
		if len(keys) > 0 {
			if _, err := console.Write(keys); err != nil {
				return err
			}
		}
		if readErr != nil {
			time.Sleep(outputGracePeriod)
		}
		if detached || readErr != nil {
			return nil
		}
	}
}
