package client

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

var errNoClouds = errors.New("found no clouds.yaml")

// cloudEntry holds one cloud's keys. The keys under auth are merged with the others, because `openstack`
// accepts each key in either place.
type cloudEntry map[string]string

type cloudEntries map[string]cloudEntry

// cloudFiles holds the entries of clouds.yaml, secure.yaml and clouds-public.yaml. path is where clouds.yaml
// was found.
type cloudFiles struct {
	path                     string
	clouds, secure, profiles cloudEntries
}

func (f cloudFiles) names() []string {
	names := slices.AppendSeq(slices.Collect(maps.Keys(f.clouds)), maps.Keys(f.secure))
	slices.Sort(names)
	return slices.Compact(names)
}

// readCloudFiles takes the first file of each kind in the places where `openstack` looks.
func readCloudFiles() (files cloudFiles, err error) {
	userDir, _ := os.UserConfigDir()
	home, _ := os.UserHomeDir()
	dirs := slices.Compact([]string{
		".", filepath.Join(userDir, "openstack"),
		filepath.Join(home, ".config", "openstack"), "/etc/xdg/openstack", "/etc/openstack",
	})
	path, document, err := readFirst("clouds", env("CLIENT_CONFIG_FILE"), dirs)
	if err != nil {
		return files, err
	} else if path == "" {
		return files, fmt.Errorf("%w in %s", errNoClouds, strings.Join(dirs, ", "))
	}
	dirs = append(dirs, filepath.Dir(path))
	_, secure, secureErr := readFirst("secure", env("CLIENT_SECURE_FILE"), dirs)
	_, public, publicErr := readFirst("clouds-public", "", dirs)
	return cloudFiles{path, document.Clouds, secure.Clouds, public.Profiles}, cmp.Or(secureErr, publicErr)
}

type cloudsDocument struct {
	Clouds   cloudEntries `yaml:"clouds"`
	Profiles cloudEntries `yaml:"public-clouds"`
}

// readFirst reads the first file called stem that it finds in dirs, and returns an empty path if there is
// none. If the user has named a file, only that one is read, and it must exist.
func readFirst(stem, named string, dirs []string) (path string, document cloudsDocument, err error) {
	var paths []string
	for _, dir := range dirs {
		for _, suffix := range []string{".yaml", ".yml", ".json"} {
			paths = append(paths, filepath.Join(dir, stem+suffix))
		}
	}
	if named != "" {
		paths = []string{named}
	}
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if named == "" && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission)) {
			continue
		}
		if err == nil {
			err = yaml.Unmarshal(data, &document)
		}
		if err != nil {
			return path, document, fmt.Errorf("%s: %w", path, err)
		}
		return path, document, nil
	}
	return "", document, nil
}

// UnmarshalYAML keeps each value as the text that was typed, so that an id such as 0123 is not read as a
// number.
func (e *cloudEntry) UnmarshalYAML(node *yaml.Node) error {
	var keys map[string]yaml.Node
	var parts struct {
		Auth    cloudEntry  `yaml:"auth"`
		Regions []yaml.Node `yaml:"regions"`
	}
	if err := cmp.Or(node.Decode(&keys), node.Decode(&parts)); err != nil {
		return err
	}
	entry := cloudEntry{}
	for key, value := range keys {
		var text string
		if value.Decode(&text) == nil && text != "" { // Lists and maps are other programs' settings.
			entry[key] = text
		}
	}
	if len(parts.Regions) > 0 {
		var region struct{ Name string }
		_ = parts.Regions[0].Decode(&region) // A region is either a name or a map with a name.
		entry["first_region"] = cmp.Or(parts.Regions[0].Value, region.Name)
	}
	*e = entry.withCanonicalKeys()
	maps.Copy(*e, parts.Auth)
	return nil
}

// keyAliases maps the older names that `openstack` accepts for a key to the current name.
var keyAliases = map[string]string{
	"tenant_id": "project_id", "tenant_name": "project_name", "user_name": "username", "auth_token": "token",
	"auth_plugin": "auth_type", "endpoint_type": "interface", "cloud": "profile", "default_domain_id": "default_domain",
}

// withCanonicalKeys returns the entry with every key under the name that gophercloud knows.
func (e cloudEntry) withCanonicalKeys() cloudEntry {
	entry := cloudEntry{}
	for _, key := range slices.Sorted(maps.Keys(e)) {
		plain := strings.ReplaceAll(key, "-", "_")
		if name, isAlias := keyAliases[plain]; isAlias {
			entry[name] = cmp.Or(entry[name], e[key])
		} else {
			entry[plain] = e[key]
		}
	}
	return entry
}
