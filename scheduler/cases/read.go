package cases

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"strings"

	"github.com/ferry/ferry/internal/config"
)

// Read yields the cases of a stream of JSON objects, and ends at the first that it cannot read.
// The settings that a case leaves out are those of base.
func Read(in io.Reader, base config.Scheduler) iter.Seq2[*Case, error] {
	return func(yield func(*Case, error) bool) {
		buffered := bufio.NewReader(in)
		if first, _, err := buffered.ReadRune(); err == nil && first != '\ufeff' {
			_ = buffered.UnreadRune()
		}
		decoder := json.NewDecoder(buffered)
		decoder.DisallowUnknownFields()
		for number := 1; ; number++ {
			c := &Case{Name: fmt.Sprint(number), Config: settingsOf(base)}
			err := decoder.Decode(c)
			switch {
			case errors.Is(err, io.EOF) && number == 1:
				err = errors.New("there is no case in it")
			case errors.Is(err, io.EOF):
				return
			case err != nil:
				err = fmt.Errorf("case %d: %s", number, reword(err))
			case c.Hosts == nil:
				err = fmt.Errorf(`case %d: it has no "hosts"`, number)
			}
			if !yield(c, err) || err != nil {
				return
			}
		}
	}
}

// reword rewrites a decoding error so that it names JSON fields and types rather than Go ones.
func reword(err error) string {
	if mismatch, is := errors.AsType[*json.UnmarshalTypeError](err); is {
		if mismatch.Field == "" {
			return "it must be a JSON object, not " + mismatch.Value
		}
		field := strings.NewReplacer(".size", "", ".ratios", "").Replace(mismatch.Field)
		return fmt.Sprintf("%s cannot be the JSON %s", field, mismatch.Value)
	}
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return "it is cut short"
	}
	return strings.TrimPrefix(err.Error(), "json: ")
}
