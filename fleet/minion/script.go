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

// maxPillarJSON is just under the 128 KiB that Linux allows for one variable of the environment.
const maxPillarJSON = 127 << 10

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
		pillar, _ = json.Marshal(j.Pillar) // A map of strings always encodes.
	}
	if len(pillar) > maxPillarJSON {
		return fmt.Errorf("it was not started, because its pillar is %d bytes as JSON, and a script can be given %d",
			len(pillar), maxPillarJSON)
	}
	return j.execute(ctx, []string{"FERRY_SCRIPT=" + j.arg(0), "FERRY_PILLAR=" + string(pillar)}, command...)
}

// interpreter reads a #! line as the kernel does. The minion runs the interpreter rather than the file. That
// works on a noexec mount, and avoids the "text file busy" error of a file that was just written.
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

// fetchScript returns the job's script, from the minion's cache or else from the master. Either way it checks
// the content against the digest in the signed order.
func (j *job) fetchScript(ctx context.Context) ([]byte, error) {
	if !isDigest(j.Script) {
		return nil, errors.New("the order names no digest")
	}
	path := j.path("scripts", j.Script)
	body, err := os.ReadFile(path)
	if err == nil && protocol.Digest(body) == j.Script {
		return body, os.Chtimes(path, time.Time{}, time.Now())
	}
	reply, err := j.callMaster(ctx, protocol.Request{Script: j.Script})
	if err != nil {
		return nil, err
	}
	if protocol.Digest(reply.Script) != j.Script {
		return nil, errors.New("what the master sent does not have the digest that it signed")
	}
	if err := os.MkdirAll(j.path("scripts"), 0o700); err != nil {
		return nil, err
	}
	j.removeUnusedScripts()
	return reply.Script, durable.WriteFile(path, reply.Script, 0o600)
}

func (m *minion) removeUnusedScripts() {
	files, _ := os.ReadDir(m.path("scripts"))
	for _, file := range files {
		info, err := file.Info()
		if err == nil && time.Since(info.ModTime()) > keepUnusedScripts {
			_ = os.Remove(m.path("scripts", file.Name()))
		}
	}
}
