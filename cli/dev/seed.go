package dev

import (
	"context"
	"crypto/rand"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/ferry/ferry/catalog/aggregates"
	"github.com/ferry/ferry/catalog/flavors"
	"github.com/ferry/ferry/catalog/identity"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/db/catalogdb"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/internal/fault"
)

// standardFlavors have the ids and sizes of OpenStack's former default flavors.
var standardFlavors = []catalogdb.Flavor{
	{ID: "1", Name: "m1.tiny", VCPUs: 1, RAMMiB: 512, RootGiB: 1},
	{ID: "2", Name: "m1.small", VCPUs: 1, RAMMiB: 2048, RootGiB: 20},
	{ID: "3", Name: "m1.medium", VCPUs: 2, RAMMiB: 4096, RootGiB: 40},
	{ID: "4", Name: "m1.large", VCPUs: 4, RAMMiB: 8192, RootGiB: 80},
	{ID: "5", Name: "m1.xlarge", VCPUs: 8, RAMMiB: 16384, RootGiB: 160},
}

// seedCatalog creates the admin user and the standard flavors. Only a new cloud gets the flavors, so that a
// deleted flavor stays deleted.
func (c *cloud) seedCatalog(ctx context.Context, isNew bool) error {
	password, err := c.loadOrStore("admin-password", rand.Text())
	if err != nil {
		return err
	}
	c.credentials = client.Credentials{
		AuthURL: c.url + "/identity/v3", Username: identity.Admin, Password: password, ProjectName: identity.Admin,
		UserDomainName: "Default", ProjectDomainName: "Default", Region: c.cfg.API.Region,
	}
	err = identity.New(c.backends.DB, c.cfg.API).Bootstrap(ctx, password)
	if err != nil || !isNew {
		return err
	}
	for _, flavor := range standardFlavors {
		flavor.Public, flavor.RxTxFactor = true, 1
		err := flavors.New(c.backends.DB).Create(ctx, &flavor)
		if err != nil && !fault.Is(err, fault.Conflict) {
			return err
		}
	}
	return nil
}

// assignZones spreads the hosts that are new to this cloud over zone1, zone2 and so on, round-robin.
func (c *cloud) assignZones(ctx context.Context, known []hostdb.Host) error {
	catalog := aggregates.New(c.backends.DB, c.cfg.Scheduler.DefaultZone)
	existing, err := catalog.List(ctx)
	for i := 0; i < c.hosts && c.zones > 1 && err == nil; i++ {
		if slices.ContainsFunc(known, func(h hostdb.Host) bool { return h.Name == hostName(i) }) {
			continue
		}
		zone := fmt.Sprint("zone", i%c.zones+1)
		at := slices.IndexFunc(existing, func(a aggregates.Aggregate) bool { return a.Name == zone })
		if at < 0 {
			created, err := catalog.Create(ctx, zone, &zone)
			if err != nil {
				return err
			}
			at, existing = len(existing), append(existing, created)
		}
		_, err = catalog.AddHost(ctx, strconv.FormatInt(existing[at].ID, 10), hostName(i))
	}
	return err
}

// writeCredentials writes openrc last, since scripts wait for it.
func (c *cloud) writeCredentials() error {
	auth := map[string]string{
		"auth_url": c.credentials.AuthURL, "username": c.credentials.Username, "password": c.credentials.Password,
		"project_name": c.credentials.ProjectName, "user_domain_name": c.credentials.UserDomainName,
		"project_domain_name": c.credentials.ProjectDomainName,
	}
	type entry struct {
		Auth            map[string]string `yaml:"auth"`
		Region          string            `yaml:"region_name"`
		IdentityVersion string            `yaml:"identity_api_version"`
	}
	clouds, err := yaml.Marshal(map[string]map[string]entry{"clouds": {"ferry": {auth, c.credentials.Region, "3"}}})
	if err != nil {
		return err
	}
	if err := durable.WriteFile(c.path("clouds.yaml"), clouds, 0o600); err != nil {
		return err
	}
	lines := []string{
		"export OS_REGION_NAME=" + shellQuote(c.credentials.Region) + "\n", "export OS_IDENTITY_API_VERSION=3\n",
	}
	lines = append(lines, "export FERRY_MASTER_SOCKET="+shellQuote(c.cfg.Master.Socket())+"\n")
	for key, value := range auth {
		lines = append(lines, "export OS_"+strings.ToUpper(key)+"="+shellQuote(value)+"\n")
	}
	slices.Sort(lines)
	return durable.WriteFile(c.path("openrc"), []byte(strings.Join(lines, "")), 0o600)
}

var shellSafe = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

func shellQuote(text string) string {
	if shellSafe.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
