package client

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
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
	// An application credential replaces the password and the project. It is identified either by its id alone,
	// or by its name together with a user.
	ApplicationCredentialID     string `yaml:"application_credential_id"`
	ApplicationCredentialSecret string `yaml:"application_credential_secret"`
	Region                      string `yaml:"-"`
	// CACert is the path of the certificates to trust in place of the system's.
	CACert                    string `yaml:"-"`
	ApplicationCredentialName string `yaml:"application_credential_name"`
	// Token stands in for the user and the password.
	Token string `yaml:"token"`
	// Interface picks the catalogue's internal or admin endpoints. If it is empty, the public ones are used.
	Interface string `yaml:"-"`
	// TLS is set to present a client certificate, or to skip verifying the server's certificate.
	TLS *tls.Config `yaml:"-"`
}

// ErrNoPassword is returned along with credentials that lack only the password, so that a program can prompt
// for it.
var ErrNoPassword = errors.New("OS_PASSWORD is not set")

// LoadCredentials reads the named cloud, or the one in OS_CLOUD, from clouds.yaml and secure.yaml. If no
// cloud is named, it reads the OS_* variables that an openrc file sets. If those are not set either and the
// files hold exactly one cloud, it uses that one.
func LoadCredentials(cloud string) (Credentials, error) {
	cloud = cmp.Or(cloud, env("CLOUD"))
	if cloud == "" && env("AUTH_URL") != "" {
		return fromEnvironment()
	}
	files, err := readCloudFiles()
	names := files.names()
	switch {
	case cloud == "" && (errors.Is(err, errNoClouds) || err == nil && len(names) != 1):
		return fromEnvironment()
	case err != nil:
		return Credentials{}, err
	case cloud == "":
		cloud = names[0]
	case !slices.Contains(names, cloud):
		return Credentials{}, fmt.Errorf("%s has no cloud %q; it has: %s", files.path, cloud, strings.Join(names, ", "))
	}
	c, err := files.credentials(cloud)
	missing := c.missing()
	switch {
	case err != nil:
		return c, fmt.Errorf("%s: cloud %q: %w", files.path, cloud, err)
	case missing == "password":
		return c, fmt.Errorf("%s: cloud %q has no auth.password, there or in a secure.yaml, and %w",
			files.path, cloud, ErrNoPassword)
	case missing != "":
		return c, fmt.Errorf("%s: cloud %q has no auth.%s", files.path, cloud, missing)
	}
	return c, nil
}

// fromEnvironment treats the OS_* variables as an entry of clouds.yaml, since the keys have the same names.
func fromEnvironment() (Credentials, error) {
	entry := cloudEntry{}
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		key, ours := strings.CutPrefix(name, "OS_")
		if ours && key != "CLOUD" && key != "PROFILE" {
			entry[strings.ToLower(key)] = env(key)
		}
	}
	maps.DeleteFunc(entry, func(_, value string) bool { return value == "" })
	c, err := cloudFiles{clouds: cloudEntries{"environment": entry.withCanonicalKeys()}}.credentials("environment")
	const advice = "source an openrc file, or name a cloud of clouds.yaml in OS_CLOUD"
	missing := c.missing()
	switch {
	case err != nil:
		return c, fmt.Errorf("the OS_* variables: %w", err)
	case missing == "password":
		return c, fmt.Errorf("%w: %s", ErrNoPassword, advice)
	case missing != "":
		return c, fmt.Errorf("OS_%s is not set: %s", strings.ToUpper(missing), advice)
	}
	return c, nil
}

// env returns the variable OS_name. It drops the carriage return that is left by sourcing a file with Windows
// line ends.
func env(name string) string { return strings.TrimSuffix(os.Getenv("OS_"+name), "\r") }

func (c *Credentials) hasApplicationCredential() bool {
	return c.ApplicationCredentialID != "" || c.ApplicationCredentialName != ""
}

func (c *Credentials) missing() string {
	switch {
	case c.AuthURL == "":
		return "auth_url"
	case c.hasApplicationCredential() && c.ApplicationCredentialSecret == "":
		return "application_credential_secret"
	case c.ApplicationCredentialID != "", c.Token != "":
		return ""
	case c.Username == "" && c.UserID == "":
		return "username"
	case c.Password == "" && !c.hasApplicationCredential():
		return "password"
	}
	return ""
}
