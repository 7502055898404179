package store

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/fleetdb"
	"github.com/ferry/ferry/internal/cloud/execution"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/natural"
)

// The targets of an overview share maxProgressBytes equally. minTail and maxTail bound how many bytes of each
// stream's end it shows.
const minTail, maxTail = 256, 32 << 10

// Tail is a target with only the end of its output.
type Tail struct {
	fleetdb.Target           `gorm:"embedded"`
	StdoutBytes, StderrBytes int
}

// tailSQL returns the SQL that selects a column's last bytes. It needs the CASE because MariaDB's SUBSTR
// returns nothing if the start lies before the first byte.
func tailSQL(column string, bytes int64) string {
	return fmt.Sprintf("CASE WHEN LENGTH(%s) > %d THEN SUBSTR(%[1]s, -%[2]d) ELSE %[1]s END AS %[1]s", column, bytes)
}

// Overview returns a job and its targets in the order of their names. A running target has the end of its
// output so far.
func (s *Store) Overview(ctx context.Context, id string) (job fleetdb.Job, tails []Tail, err error) {
	if err := s.EndOverdue(ctx); err != nil {
		return job, nil, err
	}
	var count int64
	job, err = findJob(s.db.Read(ctx), id)
	if err == nil {
		err = targetsOf(s.db.Read(ctx), job.ID).Count(&count).Error
	}
	if err != nil {
		return job, nil, err
	}
	keep := min(max(maxProgressBytes/max(2*count, 1), minTail), maxTail)
	tails, err = db.All[Tail](targetsOf(s.db.Read(ctx), job.ID).
		Select("minion, status, exit_code, truncated, reason, started_at, finished_at, " +
			"COALESCE(LENGTH(stdout), 0) AS stdout_bytes, COALESCE(LENGTH(stderr), 0) AS stderr_bytes, " +
			tailSQL("stdout", keep) + ", " + tailSQL("stderr", keep)))
	slices.SortFunc(tails, func(a, b Tail) int { return natural.Compare(a.Minion, b.Minion) })
	if err == nil && job.FinishedAt == nil {
		err = s.addRunningOutput(ctx, job.ID, tails, keep)
	}
	return job, tails, err
}

func (s *Store) addRunningOutput(ctx context.Context, jobID int64, tails []Tail, keep int64) error {
	type piece struct {
		Minion string
		Stderr bool
		Reach  int
		Data   []byte
	}
	sizes := s.db.Read(ctx).Model(&fleetdb.Chunk{}).Select("minion, stderr, MAX(start + LENGTH(data)) AS size").
		Where("job_id = ?", jobID).Group("minion, stderr")
	pieces, err := db.All[piece](s.db.Read(ctx).Table("fleet_chunks AS c").
		Joins("JOIN (?) AS s ON s.minion = c.minion AND s.stderr = c.stderr", sizes).
		Select("c.minion, c.stderr, start + LENGTH(data) AS reach, "+tailSQL("data", keep)).
		Where("job_id = ? AND start + LENGTH(data) + ? > s.size", jobID, keep).Order("reach"))
	running := map[string]*Tail{}
	for i := range tails {
		if tails[i].Status == execution.TargetRunning {
			running[tails[i].Minion] = &tails[i]
		}
	}
	for _, p := range pieces {
		if t := running[p.Minion]; t != nil {
			output, size := &t.Stdout, &t.StdoutBytes
			if p.Stderr {
				output, size = &t.Stderr, &t.StderrBytes
			}
			// A piece may have been stored twice.
			*output = append(*output, p.Data[max(len(p.Data)-(p.Reach-*size), 0):]...)
			*output, *size = (*output)[max(len(*output)-int(keep), 0):], p.Reach
		}
	}
	return err
}

// OutputPage is a piece of a stream that has Total bytes.
type OutputPage struct {
	Data  []byte
	Total int
}

// Output reads a piece of what a job printed on a minion. The job must have ended on that minion.
func (s *Store) Output(ctx context.Context, id, minion string, stderr bool, start, limit int64) (OutputPage, error) {
	job, err := findJob(s.db.Read(ctx), id)
	if err != nil {
		return OutputPage{}, err
	}
	column := map[bool]string{false: "stdout", true: "stderr"}[stderr]
	pages, err := db.All[OutputPage](targetsOf(s.db.Read(ctx), job.ID).Where("minion = ?", minion).
		Select(fmt.Sprintf("SUBSTR(%s, ?, ?) AS data, COALESCE(LENGTH(%[1]s), 0) AS total", column), start+1, limit))
	if err != nil || len(pages) == 0 {
		return OutputPage{}, cmp.Or[error](err, fault.New(fault.NotFound, "Job %s was not for %.200q.", job.UUID, minion))
	}
	return pages[0], nil
}
