package fleet

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/internal/natural"
)

// resultView is a result as --format json prints it. Output that is not UTF-8 is also given whole in base64.
type resultView struct {
	Status       string `json:"status"`
	ExitCode     *int   `json:"exit_code"`
	Stdout       string `json:"stdout"`
	Stderr       string `json:"stderr"`
	StdoutBase64 []byte `json:"stdout_base64,omitempty"`
	StderrBase64 []byte `json:"stderr_base64,omitempty"`
	Truncated    bool   `json:"truncated,omitempty"`
	Reason       string `json:"reason,omitempty"`
}

func viewResults(results []client.JobResult) map[string]resultView {
	ifBinary := func(output []byte) []byte {
		if utf8.Valid(output) {
			return nil
		}
		return output
	}
	views := map[string]resultView{}
	for _, r := range results {
		views[r.Minion] = resultView{
			r.Status, r.ExitCode, string(r.Stdout), string(r.Stderr),
			ifBinary(r.Stdout), ifBinary(r.Stderr), r.Truncated, r.Reason,
		}
	}
	return views
}

func printResults(s *session.Session, results []client.JobResult) error {
	if s.JSON {
		return s.Print(viewResults(results))
	}
	_, err := io.WriteString(s.Out, formatResults(results))
	return err
}

// formatResults prints each distinct result once, under the names of the minions that returned it. Failures
// come last, so that they are still on the screen when the output ends.
func formatResults(results []client.JobResult) string {
	type resultKey struct{ status, stdout, stderr string }
	names := map[resultKey][]string{}
	var succeeded, others []resultKey
	for _, r := range results {
		key := resultKey{statusLine(r), string(r.Stdout), string(r.Stderr)}
		names[key] = append(names[key], r.Minion)
		if len(names[key]) > 1 {
			continue
		}
		if r.Status == "ok" {
			succeeded = append(succeeded, key)
		} else {
			others = append(others, key)
		}
	}
	var text strings.Builder
	for _, key := range slices.Concat(succeeded, others) {
		text.WriteString(natural.Abbreviate(names[key]) + ": " + key.status + "\n" +
			output.Indent("    ", key.stdout) + output.Indent("  ! ", key.stderr))
	}
	return text.String()
}

func statusLine(r client.JobResult) string {
	var notes []string
	if r.ExitCode != nil && *r.ExitCode != 0 {
		notes = append(notes, fmt.Sprint("exit code ", *r.ExitCode))
	}
	if r.Reason != "" {
		notes = append(notes, output.Printable(r.Reason))
	}
	if r.Truncated {
		notes = append(notes, "output truncated at minion.max_output")
	}
	if len(notes) == 0 {
		return r.Status
	}
	return r.Status + " (" + strings.Join(notes, "; ") + ")"
}

// liveOutput prints whole lines of a job's output as they arrive. For a single host they are the command's
// result. For several hosts they are only progress, since the merged results are printed at the end.
type liveOutput struct {
	session  *session.Session
	isResult bool
	streams  map[streamName]liveStream
}

type streamName struct {
	minion string
	stderr bool
}

type liveStream struct {
	shown int
	// rest is what has come after the last whole line.
	rest []byte
}

func newLiveOutput(s *session.Session, isResult bool) *liveOutput {
	return &liveOutput{s, isResult, map[streamName]liveStream{}}
}

func (l *liveOutput) add(p client.JobProgress) {
	for _, piece := range p.Output {
		name := streamName{piece.Minion, piece.Stderr}
		stream := l.streams[name]
		// A piece may arrive twice, so only the one that continues the stream is used.
		if piece.Start != stream.shown+len(stream.rest) {
			continue
		}
		stream.rest = append(stream.rest, piece.Data...)
		whole := bytes.LastIndexByte(stream.rest, '\n') + 1
		l.show(name, stream.rest[:whole])
		l.streams[name] = liveStream{stream.shown + whole, stream.rest[whole:]}
	}
}

func (l *liveOutput) show(name streamName, lines []byte) {
	to, marker := l.session.Notes, " | "
	if l.isResult {
		to = l.session.Out
	}
	if name.stderr {
		marker = " ! "
	}
	_, _ = io.WriteString(to, output.Indent(name.minion+marker, string(lines)))
}

// finish prints the rest of a single host's output, if some was already printed live. It returns the results
// that remain to be printed.
func (l *liveOutput) finish(results []client.JobResult) []client.JobResult {
	if !l.isResult || len(l.streams) == 0 {
		return results
	}
	result := results[0]
	for i, output := range [][]byte{result.Stdout, result.Stderr} {
		name := streamName{result.Minion, i == 1}
		l.show(name, output[min(l.streams[name].shown, len(output)):])
	}
	result.Stdout, result.Stderr = nil, nil
	return []client.JobResult{result}
}
