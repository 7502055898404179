package serverapi

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"regexp/syntax"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ferry/ferry/api/compute/nova"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

// maxPatternLength bounds the cost of matching a filter against each server.
const maxPatternLength = 1024

type (
	serverTest  = func(*serverdb.Server) bool
	serverField = func(*serverdb.Server) string
	// filterParser turns the query parameter named key into a test of a server.
	filterParser = func(r *nova.Request, key string) (serverTest, error)
)

// statuses lists all of Nova's statuses. A client may filter by one that Ferry never shows.
var statuses = strings.Fields(`ACTIVE BUILD DELETED ERROR HARD_REBOOT MIGRATING PASSWORD PAUSED REBOOT REBUILD RESCUE
	RESIZE REVERT_RESIZE SHELVED SHELVED_OFFLOADED SHUTOFF SOFT_DELETED SUSPENDED UNKNOWN VERIFY_RESIZE`)

func nameOf(s *serverdb.Server) string        { return s.Name }
func descriptionOf(s *serverdb.Server) string { return *cmp.Or(s.Description, new("")) }
func imageOf(s *serverdb.Server) string       { return s.Image.ID }
func noValue(*serverdb.Server) string         { return "" }

// serverFilters are the filters that are applied in Go rather than in SQL. Nova ignores many of them for
// ordinary users. Here they work for everyone, which is safer for a script that deletes what it lists.
var serverFilters = map[string]filterParser{
	"status": statusTest,
	"name":   matching(nameOf), "display_name": matching(nameOf),
	"description": matching(descriptionOf), "display_description": matching(descriptionOf),
	"hostname":         matching(func(s *serverdb.Server) string { return s.Hostname }),
	"key_name":         matching(func(s *serverdb.Server) string { return s.KeyName }),
	"access_ip_v4":     matching(func(s *serverdb.Server) string { return s.AccessIPv4 }),
	"access_ip_v6":     matching(func(s *serverdb.Server) string { return s.AccessIPv6 }),
	"root_device_name": matching(func(*serverdb.Server) string { return rootDevice }),
	"kernel_id":        matching(noValue), "ramdisk_id": matching(noValue),
	"image": equal(imageOf), "image_ref": equal(imageOf),
	"flavor":           equal(func(s *serverdb.Server) string { return s.Flavor.ID }),
	"vm_state":         equal(func(s *serverdb.Server) string { return string(s.VMState) }),
	"task_state":       equal(func(s *serverdb.Server) string { return string(s.TaskState) }),
	"locked_by":        equal(func(s *serverdb.Server) string { return string(s.LockedBy) }),
	"reservation_id":   equal(func(s *serverdb.Server) string { return s.ReservationID }),
	"launch_index":     equal(func(s *serverdb.Server) string { return strconv.Itoa(s.LaunchIndex) }),
	"power_state":      equal(func(s *serverdb.Server) string { return strconv.Itoa(powerState(s)) }),
	"progress":         equal(func(*serverdb.Server) string { return "0" }),
	"config_drive":     flag(func(*serverdb.Server) bool { return true }),
	"auto_disk_config": flag(func(s *serverdb.Server) bool { return s.DiskConfig == "AUTO" }),
	"locked":           flag(func(s *serverdb.Server) bool { return s.LockedBy != "" }),
	"created_at":       sameSecond(func(s *serverdb.Server) *time.Time { return &s.CreatedAt }),
	"launched_at":      sameSecond(func(s *serverdb.Server) *time.Time { return s.LaunchedAt }),
	"terminated_at":    sameSecond(func(s *serverdb.Server) *time.Time { return s.TerminatedAt }),
	"tags":             tagTest(func(has, asked int) bool { return has == asked }),
	"tags-any":         tagTest(func(has, _ int) bool { return has > 0 }),
	"not-tags":         tagTest(func(has, asked int) bool { return has < asked }),
	"not-tags-any":     tagTest(func(has, _ int) bool { return has == 0 }),
}

func serverTests(r *nova.Request) (tests []serverTest, err error) {
	for _, key := range slices.Sorted(maps.Keys(r.Query)) {
		if parse := serverFilters[key]; parse != nil {
			test, err := parse(r, key)
			if err != nil {
				return nil, err
			}
			tests = append(tests, test)
		}
	}
	return tests, nil
}

func queryPattern(r *nova.Request, key string) (*regexp.Regexp, error) {
	if err := cloud.CheckText(key, r.Query.Get(key), maxPatternLength); err != nil {
		return nil, err
	}
	parsed, err := syntax.Parse(r.Query.Get(key), syntax.Perl)
	if err != nil {
		return nil, rest.Invalid(key, "it must be a regular expression: "+err.Error())
	}
	if programSize(parsed) > 2*maxPatternLength {
		return nil, rest.Invalid(key,
			fmt.Sprintf("with its repetitions written out, it must have at most %d parts", 2*maxPatternLength))
	}
	return regexp.Compile(r.Query.Get(key))
}

// programSize estimates the size of a regular expression once it is compiled. A short expression with {1000}
// in it can compile to tens of megabytes.
func programSize(e *syntax.Regexp) int {
	size := 1
	if e.Op == syntax.OpLiteral {
		size = len(e.Rune)
	}
	for _, sub := range e.Sub {
		size += programSize(sub) * max(e.Min, e.Max, 1)
	}
	return size
}

func matching(field serverField) filterParser {
	return func(r *nova.Request, key string) (serverTest, error) {
		pattern, err := queryPattern(r, key)
		return func(s *serverdb.Server) bool { return pattern.MatchString(field(s)) }, err
	}
}

func equal(field serverField) filterParser {
	return func(r *nova.Request, key string) (serverTest, error) {
		wanted := nova.IDOf(r.Query.Get(key))
		return func(s *serverdb.Server) bool { return wanted == "" || field(s) == wanted }, nil
	}
}

func flag(predicate serverTest) filterParser {
	return func(r *nova.Request, key string) (serverTest, error) {
		wanted, err := r.QueryBool(key)
		return func(s *serverdb.Server) bool { return predicate(s) == wanted }, err
	}
}

func sameSecond(field func(*serverdb.Server) *time.Time) filterParser {
	return func(r *nova.Request, key string) (serverTest, error) {
		wanted, err := r.QueryTime(key)
		return func(s *serverdb.Server) bool { return field(s) != nil && field(s).Unix() == wanted.Unix() }, err
	}
}

func statusTest(r *nova.Request, key string) (serverTest, error) {
	wanted := rest.Map(r.Query[key], func(s *string) string { return strings.ToUpper(*s) })
	if r.Version >= 38 && !slices.ContainsFunc(wanted, func(s string) bool { return slices.Contains(statuses, s) }) {
		return nil, fault.New(fault.Invalid, "Invalid status value %s.", wanted[0])
	}
	return func(s *serverdb.Server) bool { return slices.Contains(wanted, s.Status()) }, nil
}

func tagTest(predicate func(has, asked int) bool) filterParser {
	return func(r *nova.Request, key string) (serverTest, error) {
		asked := strings.Split(strings.Join(r.Query[key], ","), ",")
		return func(s *serverdb.Server) bool {
			has := slices.DeleteFunc(slices.Clone(asked), func(tag string) bool { return !slices.Contains(s.Tags, tag) })
			return predicate(len(has), len(asked))
		}, nil
	}
}
