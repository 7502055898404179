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

// lastWords is how long output is still shown after input that is not a terminal has ended.
const lastWords = 2 * time.Second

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
	if keyboard := int(os.Stdin.Fd()); term.IsTerminal(keyboard) {
		s.Note("Attached to %s. Ctrl-] detaches.", output.Printable(server.Name))
		cooked, err := term.MakeRaw(keyboard)
		if err != nil {
			return err
		}
		defer func() { _ = term.Restore(keyboard, cooked); s.Note("") }()
	}
	failed := make(chan error, 1)
	go func() {
		failed <- typeInto(console)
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

func typeInto(console io.Writer) error {
	for buffer := make([]byte, 4096); ; {
		n, readErr := os.Stdin.Read(buffer)
		keys, _, detached := bytes.Cut(buffer[:n], []byte{detachKey})
		if len(keys) > 0 {
			if _, err := console.Write(keys); err != nil {
				return err
			}
		}
		if readErr != nil {
			time.Sleep(lastWords)
		}
		if detached || readErr != nil {
			return nil
		}
	}
}
