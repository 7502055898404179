package layers

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
)

// virtlogd moves a full log to NAME.0, that to NAME.1 and so on. It deletes them all when the guest starts.
var consoleName = regexp.MustCompile(`^` + regexp.QuoteMeta(ConsoleName) + `(\.[0-9]+)?$`)

// IsConsole reports whether a name is that of the console log, or of an older part of it.
func IsConsole(name string) bool { return consoleName.MatchString(name) }

// ConsoleTail returns the last bytes of a console log, across its older parts. A guest that has not run has none.
func ConsoleTail(path string, limit int64) (tail []byte, err error) {
	for n, part := 0, path; int64(len(tail)) < limit; n, part = n+1, fmt.Sprint(path, ".", n) {
		older, err := fileTail(part, limit-int64(len(tail)))
		if missing := errors.Is(err, fs.ErrNotExist); missing && n > 0 {
			break
		} else if err != nil && !missing { // the newest part is missing for a moment while it is moved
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
