package minion

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/ferry/ferry/fleet/protocol"
	"github.com/ferry/ferry/internal/durable"
)

const keepUnusedScripts = 30 * 24 * time.Hour

var isDigest = regexp.MustCompile(`^[0-9a-f]{64}$`).MatchString

func runScript(ctx context.Context, j *job) error {
	body, err := j.fetchScript(ctx)
	if err != nil {
		return fmt.Errorf("it was not started, because its script could not be had: %w", err)
	}
	command := append(interpreter(body), j.path("scripts", j.Script))
	for _, arg := range j.Args[1:] {
		command = append(command, string(arg))
	}
	pillar := []byte("{}")
	if len(j.Pillar) > 0 {
		pillar, _ = json.Marshal(j.Pillar) // strings always encode
	}
	return j.execute(ctx, []string{"FERRY_SCRIPT=" + j.arg(0), "FERRY_PILLAR=" + string(pillar)}, command...)
}

// interpreter reads a #! line as the kernel does. Running the interpreter, and not the file, works
// on a noexec mount, and cannot meet the "text file busy" of a file that was just written.
func interpreter(script []byte) []string {
	line, _, _ := bytes.Cut(script, []byte("\n"))
	text, named := strings.CutPrefix(string(line), "#!")
	text = strings.TrimSpace(text)
	if !named || text == "" {
		return []string{"/bin/sh"}
	}
	if at := strings.IndexAny(text, " \t"); at >= 0 {
		return []string{text[:at], strings.TrimSpace(text[at:])}
	}
	return []string{text}
}

// fetchScript makes sure that the minion's copy has the digest that was signed.
func (j *job) fetchScript(ctx context.Context) ([]byte, error) {
	if !isDigest(j.Script) {
		return nil, errors.New("the order names no digest")
	}
	path := j.path("scripts", j.Script)
	if body, err := os.ReadFile(path); err == nil && protocol.Digest(body) == j.Script {
		return body, os.Chtimes(path, time.Time{}, time.Now())
	}
	reply, err := j.ask(ctx, protocol.Request{Script: j.Script})
	if err != nil {
		return nil, err
	}
	if protocol.Digest(reply.Script) != j.Script {
		return nil, errors.New("what the master sent does not have the digest that it signed")
	}
	if err := os.MkdirAll(j.path("scripts"), 0o700); err != nil {
		return nil, err
	}
	j.forgetUnusedScripts()
	return reply.Script, durable.WriteFile(path, reply.Script, 0o600)
}

func (m *minion) forgetUnusedScripts() {
	files, _ := os.ReadDir(m.path("scripts"))
	for _, file := range files {
		info, err := file.Info()
		if err == nil && time.Since(info.ModTime()) > keepUnusedScripts {
			_ = os.Remove(m.path("scripts", file.Name()))
		}
	}
}
