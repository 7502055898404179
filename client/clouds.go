package client

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/config/clouds"
	"go.yaml.in/yaml/v3"
)

// credentials returns the named cloud's credentials. gophercloud merges the files, and the keys that it does
// not return are looked up here.
func (f cloudFiles) credentials(name string) (Credentials, error) {
	profile := cmp.Or(f.secure[name]["profile"], f.clouds[name]["profile"])
	key := func(key string) string {
		return cmp.Or(f.secure[name][key], f.clouds[name][key], f.profiles[profile][key])
	}
	for _, scope := range []string{"system_scope", "trust_id"} {
		if key(scope) != "" {
			return Credentials{}, fmt.Errorf("%s is set, but ferry logs in to a project", scope)
		}
	}
	caCert := cmp.Or(key("cacert"), env("CACERT"))
	if rest, inHome := strings.CutPrefix(caCert, "~/"); inHome {
		home, _ := os.UserHomeDir()
		caCert = filepath.Join(home, rest)
	}
	auth, endpoint, settings, err := clouds.Parse(
		clouds.WithCloudName(name), clouds.WithCloudsYAML(f.clouds[name].document("clouds", name)),
		clouds.WithSecureYAML(f.secure[name].document("clouds", name)),
		clouds.WithCloudsPublicYAML(f.profiles[profile].document("public-clouds", profile)),
		clouds.WithRegion(cmp.Or(key("region_name"), env("REGION_NAME"), key("first_region"))),
		clouds.WithEndpointType(cmp.Or(key("interface"), env("INTERFACE"))),
		clouds.WithCACertPath(caCert), clouds.WithClientCertPath(cmp.Or(key("cert"), env("CERT"))),
		clouds.WithClientKeyPath(cmp.Or(key("key"), env("KEY"), key("cert"))),
		clouds.WithInsecure(isOneOf(key("insecure"), "true", "yes", "on", "1") ||
			isOneOf(key("verify"), "false", "no", "off", "0")))
	if err != nil {
		return Credentials{}, err
	}
	c := Credentials{
		AuthURL:           strings.ReplaceAll(auth.IdentityEndpoint, "{region_name}", endpoint.Region),
		Region:            endpoint.Region,
		CACert:            caCert,
		Username:          auth.Username,
		UserID:            auth.UserID,
		UserDomainID:      auth.DomainID,
		UserDomainName:    auth.DomainName,
		ProjectID:         auth.TenantID,
		ProjectName:       auth.TenantName,
		Token:             auth.TokenID,
		ProjectDomainID:   cmp.Or(key("project_domain_id"), key("domain_id")),
		ProjectDomainName: cmp.Or(key("project_domain_name"), key("domain_name")),
		// Horizon writes the file without the password.
		Password:                    cmp.Or(auth.Password, env("PASSWORD")),
		ApplicationCredentialSecret: cmp.Or(auth.ApplicationCredentialSecret, env("APPLICATION_CREDENTIAL_SECRET")),
		ApplicationCredentialID:     auth.ApplicationCredentialID,
		ApplicationCredentialName:   auth.ApplicationCredentialName,
	}
	if c.UserDomainName == "" {
		c.UserDomainID = cmp.Or(c.UserDomainID, key("default_domain"))
	}
	if c.ProjectDomainName == "" {
		c.ProjectDomainID = cmp.Or(c.ProjectDomainID, key("default_domain"))
	}
	if endpoint.Availability != gophercloud.AvailabilityPublic {
		c.Interface = string(endpoint.Availability)
	}
	if settings.InsecureSkipVerify || len(settings.Certificates) > 0 {
		c.TLS = settings
	}
	return c.forAuthType(key("auth_type"))
}

func isOneOf(text string, words ...string) bool { return slices.Contains(words, strings.ToLower(text)) }

// document encodes the entry as a YAML file for gophercloud to read.
func (e cloudEntry) document(heading, name string) io.Reader {
	type cloud struct {
		Profile string            `yaml:"profile,omitempty"`
		Auth    map[string]string `yaml:"auth"`
	}
	encoded, _ := yaml.Marshal(map[string]map[string]cloud{heading: {name: {e["profile"], e}}}) // Strings always encode.
	return bytes.NewReader(encoded)
}

// forAuthType drops the secrets that the auth_type does not use, such as an old token beside a password.
func (c Credentials) forAuthType(authType string) (Credentials, error) {
	switch strings.TrimPrefix(authType, "v3") {
	case "":
		if c.Password != "" && c.Username+c.UserID != "" {
			c.Token = ""
		}
	case "password":
		c.Token = ""
	case "applicationcredential":
		c.Token = ""
		if !c.hasApplicationCredential() {
			return c, fmt.Errorf("auth_type is %s, but there is no application_credential_id", authType)
		}
	case "token":
		c.ApplicationCredentialID, c.ApplicationCredentialName = "", ""
		if c.Token == "" {
			return c, fmt.Errorf("auth_type is %s, but there is no token", authType)
		}
	default:
		return c, fmt.Errorf("auth_type is %.40q, but ferry logs in with password, token or v3applicationcredential",
			authType)
	}
	return c, nil
}
