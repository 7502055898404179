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

// Credentials say who logs in where. The names are those of clouds.yaml.
type Credentials struct {
	AuthURL           string `yaml:"auth_url"`
	Username          string `yaml:"username"`
	UserID            string `yaml:"user_id"`
	Password          string `yaml:"password"`
	ProjectName       string `yaml:"project_name"`
	ProjectID         string `yaml:"project_id"`
	UserDomainName    string `yaml:"user_domain_name"`
	UserDomainID      string `yaml:"user_domain_id"`
	ProjectDomainName string `yaml:"project_domain_name"`
	ProjectDomainID   string `yaml:"project_domain_id"`
	// An application credential of an existing Keystone replaces the user, the password and the project.
	ApplicationCredentialID     string `yaml:"application_credential_id"`
	ApplicationCredentialSecret string `yaml:"application_credential_secret"`
	Region                      string `yaml:"-"`
	// CACert is the path of the certificates to trust in place of the system's.
	CACert string `yaml:"-"`
}

// ErrNoPassword comes with credentials that lack nothing else, so that a program can ask for it.
var ErrNoPassword = errors.New("OS_PASSWORD is not set")

type cloudsFile struct {
	Clouds map[string]struct {
		Auth    Credentials `yaml:"auth"`
		Region  string      `yaml:"region_name"`
		Regions []yaml.Node `yaml:"regions"`
		CACert  string      `yaml:"cacert"`
	} `yaml:"clouds"`
}

// LoadCredentials reads the named cloud, or the one in OS_CLOUD, from clouds.yaml. With neither it
// reads the OS_* variables that an openrc file sets.
func LoadCredentials(cloud string) (Credentials, error) {
	cloud = cmp.Or(cloud, env("CLOUD"))
	if cloud == "" {
		c := Credentials{
			AuthURL: env("AUTH_URL"), Username: env("USERNAME"), UserID: env("USER_ID"), Password: env("PASSWORD"),
			ProjectName: cmp.Or(env("PROJECT_NAME"), env("TENANT_NAME")), ProjectID: cmp.Or(env("PROJECT_ID"), env("TENANT_ID")),
			UserDomainName: env("USER_DOMAIN_NAME"), UserDomainID: env("USER_DOMAIN_ID"),
			ProjectDomainName: env("PROJECT_DOMAIN_NAME"), ProjectDomainID: env("PROJECT_DOMAIN_ID"),
			Region: env("REGION_NAME"), CACert: env("CACERT"),
			ApplicationCredentialID: env("APPLICATION_CREDENTIAL_ID"), ApplicationCredentialSecret: env("APPLICATION_CREDENTIAL_SECRET"),
		}
		const advice = "source an openrc file, or name a cloud of clouds.yaml in OS_CLOUD"
		if missing := c.missing(); missing == "password" {
			return c, fmt.Errorf("%w: %s", ErrNoPassword, advice)
		} else if missing != "" {
			return c, fmt.Errorf("OS_%s is not set: %s", strings.ToUpper(missing), advice)
		}
		return c, nil
	}
	path, file, err := readClouds()
	if err != nil {
		return Credentials{}, err
	}
	entry, found := file.Clouds[cloud]
	if !found {
		return Credentials{}, fmt.Errorf("%s has no cloud %q; it has: %s", path, cloud, strings.Join(slices.Sorted(maps.Keys(file.Clouds)), ", "))
	}
	c := entry.Auth
	// Horizon writes the file without the password.
	c.Password, c.Region, c.CACert = cmp.Or(c.Password, env("PASSWORD")), cmp.Or(entry.Region, env("REGION_NAME")), cmp.Or(entry.CACert, env("CACERT"))
	if c.Region == "" && len(entry.Regions) > 0 {
		c.Region = entry.Regions[0].Value // "" if it is an object, which takes any region
	}
	if missing := c.missing(); missing == "password" {
		return c, fmt.Errorf("%s: cloud %q has no auth.password, and %w", path, cloud, ErrNoPassword)
	} else if missing != "" {
		return c, fmt.Errorf("%s: cloud %q has no auth.%s", path, cloud, missing)
	}
	return c, nil
}

// env drops the carriage return that sourcing a file with Windows line ends leaves.
func env(name string) string { return strings.TrimSuffix(os.Getenv("OS_"+name), "\r") }

func (c *Credentials) missing() string {
	switch {
	case c.AuthURL == "":
		return "auth_url"
	case c.ApplicationCredentialID != "":
		return ""
	case c.Username == "" && c.UserID == "":
		return "username"
	case c.Password == "":
		return "password"
	}
	return ""
}

// readClouds takes the first file found where OpenStack's own clients look.
func readClouds() (string, cloudsFile, error) {
	var file cloudsFile
	paths := []string{env("CLIENT_CONFIG_FILE")}
	if paths[0] == "" {
		userDir, _ := os.UserConfigDir()
		paths = []string{"clouds.yaml", filepath.Join(userDir, "openstack", "clouds.yaml"), "/etc/openstack/clouds.yaml"}
	}
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err == nil {
			err = yaml.Unmarshal(data, &file)
		}
		if err != nil {
			return path, file, fmt.Errorf("%s: %w", path, err)
		}
		return path, file, nil
	}
	return "", file, fmt.Errorf("found no clouds.yaml at %s", strings.Join(paths, ", "))
}
