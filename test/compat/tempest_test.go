//go:build compat

package compat_test

import (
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
	// required.txt leaves out the package of the Compute API's tests, and "tempest." before the others.
	computeTests  = "tempest.api.compute"
	volumeTests   = "tempest.api.volume"
	scenarioTests = "tempest.scenario"
	// Tempest's tests share state, so each cloud runs them one at a time. They mostly sleep, so running several
	// clouds at once saves time.
	shards = 4
)

var (
	classAndTest = regexp.MustCompile(`\.[A-Z].*`)
	resultLine   = regexp.MustCompile(
		`(?m)^\{0\} (?:\w+Class \()?tempest\.(?:api\.compute\.)?([\w.]+).* \.\.\. (ok|FAILED|SKIPPED)(.*)`,
	)
)

// TestTempest runs every module that required.txt names. No test may fail, and the required ones may not
// skip.
func TestTempest(t *testing.T) {
	summary := row(t, "Tempest", "did not run")
	results := runTempest(t, "2.1", "excluded.txt")
	passed := 0
	for _, name := range requiredTests(t) {
		if assert.Equal(t, "ok", results[name], name) {
			passed++
		}
	}
	*summary = fmt.Sprintf("%d of %d required tests; in their modules %s", passed, len(requiredTests(t)), tally(results))
}

// Tempest 33 has no response schemas past 2.79, so it would reject the keys of later microversions.
func TestTheSameModulesAtALateVersion(t *testing.T) {
	summary := row(t, "Tempest at 2.79", "did not run")
	results := runTempest(t, "2.79", "excluded.txt", "excluded-2.79.txt")
	assert.Equal(t, "ok", results["servers.test_server_actions.ServerActionsTestJSON.test_resize_server_confirm"])
	*summary = tally(results)
}

// requiredTests leaves out those that do not match the regular expression in TEMPEST, if that is set.
func requiredTests(t *testing.T) []string {
	list, err := os.ReadFile("tempest/required.txt")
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

// runTempest maps each test, or each class that did not get as far as its tests, to its result.
func runTempest(t *testing.T, minVersion string, exclusions ...string) map[string]string {
	var excluded []byte
	for _, name := range exclusions {
		list, err := os.ReadFile(filepath.Join("tempest", name))
		require.NoError(t, err)
		excluded = append(excluded, list...)
	}
	var modules []string
	for _, name := range requiredTests(t) {
		modules = append(modules, classAndTest.ReplaceAllString(name, ""))
	}
	// A cloud runs the tests of one package, and those of the Compute API are dealt among several.
	packages := append(slices.Repeat([]string{computeTests}, shards), volumeTests, scenarioTests)
	sharded := make([][]string, len(packages))
	for i, module := range slices.Compact(modules) {
		shard, path := i%shards, computeTests+"."+module
		inPackage := func(pkg string) bool { return strings.HasPrefix("tempest."+module, pkg+".") }
		if at := slices.IndexFunc(packages, inPackage); at >= 0 {
			shard, path = at, "tempest."+module
		}
		sharded[shard] = append(sharded[shard], "^"+regexp.QuoteMeta(path+"."))
	}
	results := map[string]string{}
	var mu sync.Mutex
	var running sync.WaitGroup
	for i, patterns := range sharded {
		// The tests outside the Compute API's name no network, which a server needs from 2.37 on.
		if len(patterns) == 0 || i >= shards && minVersion != "2.1" {
			continue
		}
		running.Go(func() {
			t.Run(fmt.Sprint("cloud", i+1), func(t *testing.T) {
				found := runShard(t, minVersion, packages[i], strings.Join(patterns, "\n"), string(excluded))
				mu.Lock()
				defer mu.Unlock()
				maps.Copy(results, found)
			})
		})
	}
	running.Wait()
	return results
}

func runShard(t *testing.T, minVersion, pkg, included, excluded string) map[string]string {
	c := startCloud(t)
	c.admin.NewFlavor("larger", `"vcpus": 2, "ram": 1024, "disk": 2`)
	workspace := filepath.Join(c.dir, "tempest")
	run(t, command(c.dir, nil, "tempest", "init", workspace))
	render(t, "tempest/tempest.conf", filepath.Join(workspace, "etc", "tempest.conf"),
		struct{ URL, Password, Image, OtherImage, MinVersion string }{
			c.url, c.password, c.admin.NewImage("raw", []byte("one")), c.admin.NewImage("raw", []byte("another")), minVersion,
		})
	for name, content := range map[string]string{
		"included": included, "excluded": excluded,
		// Listing only one package's tests saves loading all the others.
		".stestr.conf": fmt.Sprintf("[DEFAULT]\ntest_path=%s/%s\ntop_dir=%[1]s\n",
			debianModules, strings.ReplaceAll(pkg, ".", "/")),
	} {
		require.NoError(t, os.WriteFile(filepath.Join(workspace, name), []byte(content), 0o600))
	}
	output, err := process.Output(command(workspace, []string{"PYTHON=" + python}, "tempest",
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
