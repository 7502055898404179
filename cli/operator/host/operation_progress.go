package host

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/cli/operator/progress"
	"github.com/ferry/ferry/client"
)

func showOperation(b *progress.Board, op client.HostOperation) {
	b.Clear()
	var live []string
	show := func(key, line, detail string, finished bool) {
		if !finished && b.Width > 0 {
			live = append(live, line+detail)
		} else {
			b.Line(key, line)
		}
	}
	done := 0
	for _, task := range op.Hosts {
		line := strings.TrimSuffix(fmt.Sprintf("%s: %s, %s", task.Host, task.Phase, task.Waiting), ", ")
		if task.Problem != "" {
			line = fmt.Sprintf("%s: failed at %s", task.Host, task.Phase)
		}
		finished := task.Phase == "done" || task.Phase == "removed" || task.Problem != ""
		if !finished && task.Phase != "waiting" {
			show(task.Host, line, "", false)
		}
		for _, m := range op.Moves {
			if m.Host == task.Host && m.EarlierFailure != "" {
				show("earlier"+m.ServerID+m.VolumeID+m.Host, "  "+m.Name+", at an earlier try: "+m.EarlierFailure, "", true)
			}
			if m.Host == task.Host && m.Phase != "planned" && m.Phase != "blocked" {
				line, detail := describeMove(m)
				show(m.ServerID+m.VolumeID+m.Host+m.Destination+map[bool]string{true: m.MoveID}[m.Phase == "failed"],
					line, detail, m.Phase == "moved" || m.Phase == "failed")
			}
		}
		if finished {
			done++
			show(task.Host, line, "", true)
		}
	}
	if b.Width == 0 || op.FinishedAt != nil {
		return
	}
	planned := len(slices.DeleteFunc(slices.Clone(op.Moves), func(m client.HostMove) bool {
		return m.Phase != "planned"
	}))
	b.Draw(live, fmt.Sprintf("%s: %d of %d hosts done, %d moves still to begin", op.State, done, len(op.Hosts), planned))
}

func describeMove(m client.HostMove) (line, detail string) {
	line = fmt.Sprintf("  %s, %s to %s: %s", m.Name, m.Source,
		cmp.Or(m.Destination, "nowhere"), strings.ReplaceAll(m.Phase, "_", " "))
	if m.Phase == "moved" && m.Restarts {
		line += ", off for " + output.Seconds(m.OffSeconds)
	} else if m.Phase == "moved" && m.Live {
		line += " " + describePause(m, "")
	} else if m.Step != nil && m.Step.Waiting != "" {
		line += ", " + m.Step.Waiting
	} else if m.Step != nil {
		detail = ", " + progress.StepName(*m.Step) + " " + progress.StepBytes(*m.Step)
	}
	return line, detail
}
