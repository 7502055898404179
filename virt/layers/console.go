package layers

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
)

// consoleName matches rotated logs too. virtlogd renames a full log to NAME.0, that to NAME.1 and so on, and
// deletes them all when the guest starts.
var consoleName = regexp.MustCompile(`^` + regexp.QuoteMeta(ConsoleName) + `(\.[0-9]+)?$`)

// IsConsole reports whether a name is that of the console log, or of an older part of it.
func IsConsole(name string) bool { return consoleName.MatchString(name) }

// ConsoleTail returns the last bytes of a console log, reading its rotated parts as needed. It returns
// nothing for a guest that has not run.
func ConsoleTail(path string, limit int64) (tail []byte, err error) {
	for n, part := 0, path; int64(len(tail)) < limit; n, part = n+1, fmt.Sprint(path, ".", n) {
		older, err := fileTail(part, limit-int64(len(tail)))
		missing := errors.Is(err, fs.ErrNotExist)
		if missing && n > 0 {
			break
		}
		// The newest part is missing for a moment while the log is rotated.
		if err != nil && !missing {
			return nil, err
		}
		tail = append(older, tail...)
	}
	return tail, nil
}

func fileTail(path string, limit int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.NewSectionReader(file, max(info.Size()-limit, 0), limit))
}
