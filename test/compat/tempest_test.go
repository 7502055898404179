//go:build compat

package compat_test

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/process"
)

const (
	// The lists leave out the package of the Compute API's tests, and "tempest." before the others.
	computeTests = "tempest.api.compute"
	// This class runs only where Tempest may log in to guests, though it logs in to none. The rest of its module does.
	validatedClass = "servers.test_attach_interfaces.AttachInterfacesV270Test"
)

// clouds says among how many clouds each package's modules are dealt. Tempest's tests share state, so a cloud runs
// them one at a time. They mostly sleep, so running several clouds at once saves time.
var clouds = map[string]int{computeTests: 4, "tempest.api.network": 2, "tempest.api.volume": 1, "tempest.scenario": 1}

var (
	classAndTest = regexp.MustCompile(`\.[A-Z].*`)
	testOnly     = regexp.MustCompile(`\.\w+$`)
	resultLine   = regexp.MustCompile(
		`(?m)^\{0\} (?:\w+Class \()?tempest\.(?:api\.compute\.)?([\w.]+).* \.\.\. (ok|FAILED|SKIPPED)(.*)`,
	)
)

// tempestRun is one configuration of Tempest and of its clouds.
type tempestRun struct {
	// network is the value of `ferry dev --network`.
	network, minVersion string
	// list and exclusions name files in the directory tempest.
	list       string
	exclusions []string
}

// TestTempest runs every module that a list names. No test may fail, and the listed ones may not skip.
func TestTempest(t *testing.T) {
	var running sync.WaitGroup
	for _, r := range []tempestRun{
		{"ovn", "2.1", "required.txt", []string{"excluded.txt"}},
		{"flat", "2.1", "flat.txt", []string{"excluded.txt", "excluded-flat.txt"}},
	} {
		running.Go(func() {
			t.Run(r.network, func(t *testing.T) {
				summary := row(t, "Tempest, --network "+r.network, "did not run")
				results, required, passed := r.run(t), r.requiredTests(t), 0
				for _, name := range required {
					if results[name] == "ok" {
						passed++
					} else {
						t.Errorf("%s: %s", name, cmp.Or(results[name], "did not run"))
					}
				}
				*summary = fmt.Sprintf("%d of %d required tests; in their modules %s", passed, len(required), tally(results))
			})
		})
	}
	running.Wait()
}

// Tempest 33 has no response schemas past 2.79, so it would reject the keys of later microversions.
func TestTheSameModulesAtALateVersion(t *testing.T) {
	summary := row(t, "Tempest at 2.79", "did not run")
	results := tempestRun{"ovn", "2.79", "required.txt", []string{"excluded.txt", "excluded-2.79.txt"}}.run(t)
	assert.Equal(t, "ok", results["servers.test_server_actions.ServerActionsTestJSON.test_resize_server_confirm"])
	*summary = tally(results)
}

// requiredTests leaves out those that do not match the regular expression in TEMPEST, if that is set.
func (r tempestRun) requiredTests(t *testing.T) []string {
	list, err := os.ReadFile(filepath.Join("tempest", r.list))
	require.NoError(t, err)
	wanted := regexp.MustCompile(os.Getenv("TEMPEST"))
	return slices.DeleteFunc(strings.Fields(string(list)), func(name string) bool { return !wanted.MatchString(name) })
}

func tally(results map[string]string) string {
	count := map[string]int{}
	for _, result := range results {
		count[result]++
	}
	return fmt.Sprintf("%d passed, %d failed, %d skipped", count["ok"], count["FAILED"], count["SKIPPED"])
}

// shard names what one cloud runs.
type shard struct {
	pkg       string
	number    int
	validated bool
}

// deal gives each shard the patterns of its modules. With TEMPEST set, it deals out only classes, to fewer clouds.
func (r tempestRun) deal(t *testing.T) map[shard][]string {
	const fewestInAShard = 4
	var units []string
	for _, name := range r.requiredTests(t) {
		if os.Getenv("TEMPEST") != "" || strings.HasPrefix(name, validatedClass) {
			units = append(units, testOnly.ReplaceAllString(name, ""))
		} else {
			units = append(units, classAndTest.ReplaceAllString(name, ""))
		}
	}
	units = slices.Compact(units)
	shards := map[shard][]string{}
	for i, unit := range units {
		s, path := shard{pkg: computeTests, validated: unit == validatedClass}, computeTests+"."+unit
		for pkg := range clouds {
			if strings.HasPrefix("tempest."+unit, pkg+".") {
				s.pkg, path = pkg, "tempest."+unit
			}
		}
		if !s.validated {
			s.number = i % min(clouds[s.pkg], 1+len(units)/fewestInAShard)
		}
		// The tests outside the Compute API's name no network, which a server needs from 2.37 on.
		if s.pkg == computeTests || r.minVersion == "2.1" {
			shards[s] = append(shards[s], "^"+regexp.QuoteMeta(path+"."))
		}
	}
	return shards
}

// run maps each test, or each class that did not get as far as its tests, to its result.
func (r tempestRun) run(t *testing.T) map[string]string {
	results := map[string]string{}
	var mu sync.Mutex
	var running sync.WaitGroup
	for s, patterns := range r.deal(t) {
		name := fmt.Sprint(strings.TrimPrefix(filepath.Ext(s.pkg), "."), s.number+1)
		if s.validated {
			name = "validated"
		}
		running.Go(func() {
			t.Run(name, func(t *testing.T) {
				found := r.runShard(t, s, patterns)
				mu.Lock()
				defer mu.Unlock()
				maps.Copy(results, found)
			})
		})
	}
	running.Wait()
	return results
}

// tempestSettings are the values that tempest.conf takes.
type tempestSettings struct {
	URL, Password, Image, OtherImage, MinVersion, PublicNetwork string
	OVN, Validation                                             bool
}

func (r tempestRun) runShard(t *testing.T, s shard, included []string) map[string]string {
	var excluded []byte
	for _, name := range r.exclusions {
		list, err := os.ReadFile(filepath.Join("tempest", name))
		require.NoError(t, err)
		excluded = append(excluded, list...)
	}
	c := startCloud(t, "--network", r.network)
	c.admin.NewFlavor("larger", `"vcpus": 2, "ram": 1024, "disk": 2`)
	settings := tempestSettings{
		URL: c.url, Password: c.password, MinVersion: r.minVersion, OVN: r.network == "ovn", Validation: s.validated,
		Image: c.admin.NewImage("raw", []byte("one")), OtherImage: c.admin.NewImage("raw", []byte("another")),
	}
	if settings.OVN {
		settings.PublicNetwork = c.admin.Get("/network/v2.0/networks?name=public").Text("networks/0/id")
	}
	workspace := filepath.Join(c.dir, "tempest")
	run(t, command(c.dir, nil, "tempest", "init", workspace))
	render(t, "tempest/tempest.conf", filepath.Join(workspace, "etc", "tempest.conf"), settings)
	for name, content := range map[string]string{
		"included": strings.Join(included, "\n"), "excluded": string(excluded),
		// Listing only one package's tests saves loading all the others.
		".stestr.conf": fmt.Sprintf("[DEFAULT]\ntest_path=%s/%s\ntop_dir=%[1]s\n",
			debianModules, strings.ReplaceAll(s.pkg, ".", "/")),
	} {
		require.NoError(t, os.WriteFile(filepath.Join(workspace, name), []byte(content), 0o600))
	}
	hooks := filepath.Join(workspace, "python")
	require.NoError(t, os.CopyFS(hooks, os.DirFS("tempest/python")))
	output, err := process.Output(command(workspace, []string{"PYTHON=" + python, "PYTHONPATH=" + hooks}, "tempest",
		"run", "--serial", "--include-list", "included", "--exclude-list", "excluded"))
	results := map[string]string{}
	for _, match := range resultLine.FindAllStringSubmatch(output, -1) {
		results[match[1]] = match[2]
		if match[2] != "ok" {
			t.Log(match[1], match[2]+match[3])
		}
	}
	if !assert.NoError(t, err) {
		t.Log(withoutLogs(output))
	}
	return results
}

const debianModules = "/usr/lib/python3/dist-packages"

var capturedLog = regexp.MustCompile(`(?s)Captured pythonlogging:.*?\n\n\n|\{0\} [^\n]* \.\.\. (ok|SKIPPED)[^\n]*\n`)

// withoutLogs keeps the failures and their tracebacks.
func withoutLogs(output string) string { return capturedLog.ReplaceAllString(output, "") }
