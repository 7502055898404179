// Package rig runs an API on MariaDB and RabbitMQ, with masters and minions that can be stopped and
// killed, for the fleet's tests, soak and benchmark. Not for import by other programs.
package rig

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/bcrypt"
	"golang.org/x/sync/errgroup"

	"github.com/ferry/ferry/cli"
	"github.com/ferry/ferry/cli/serve"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/accountdb"
	"github.com/ferry/ferry/db/schema"
	"github.com/ferry/ferry/fleet/protocol"
	"github.com/ferry/ferry/fleet/store"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/rpc"
	"github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/services"
)

const asFerry = "FERRY_TEST_AS_MAIN"

// Main is a TestMain under which the test's own program can be run as the ferry command.
func Main(m *testing.M) {
	if os.Getenv(asFerry) != "" {
		cli.Main()
	}
	os.Exit(m.Run())
}

// Cloud is an API and its backends.
type Cloud struct {
	serve.Backends
	Config   config.Config
	Broker   *services.RabbitMQ
	Database *services.MariaDB
	URL      string
	// API is logged in as the user operator, who has the fleet role and no other.
	API *client.Client
	// Program is the executable that Spawn runs. If it is empty, the test's own executable is used.
	Program string
}

// Start runs a cloud until the test ends.
func Start(t *testing.T, settings ...string) *Cloud {
	c := &Cloud{Config: config.Default(), Broker: services.StartRabbitMQ(t), Database: services.StartMariaDB(t)}
	address := "127.0.0.1:" + services.FreePort(t)
	c.URL = "http://" + address
	require.NoError(t, c.Config.Override(append([]string{
		"api.listen=" + address, "api.token_expiration=12h", "images.path=" + t.TempDir(), "log.level=error",
		"database.connection=" + c.Database.NewDatabase(t), "bus.transport_url=" + c.Broker.URL(),
		// No minion of a test may reach the real systemctl.
		"minion.systemctl=/bin/false",
	}, settings...)...))
	var err error
	c.DB, err = db.Open(t.Context(), c.Config.Database.Connection)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, c.DB.Close()) })
	_, err = schema.Migrate(t.Context(), c.DB)
	require.NoError(t, err)
	c.Transport, err = rpc.DialRabbit(t.Context(), c.Config.Bus, serve.NewLogger(t.Output(), c.Config.Log))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, c.Transport.Close()) })
	c.role(t, serve.API, c.Config).Start()
	apitest.Until(t, "the API listens", func() bool { return services.Listens(address) })
	c.API = c.NewUser(t, "operator", cloud.RoleFleet)
	return c
}

// NewUser makes a user and a project of one name, with the password pw.
func (c *Cloud) NewUser(t *testing.T, name, role string) *client.Client {
	hash, err := bcrypt.GenerateFromPassword([]byte("pw"), bcrypt.MinCost)
	require.NoError(t, err)
	for _, row := range []any{
		&accountdb.Project{ID: name, Name: name, Enabled: true},
		&accountdb.RoleGrant{UserID: name, ProjectID: name, Role: role},
		&accountdb.User{ID: name, Name: name, PasswordHash: string(hash), Enabled: true},
	} {
		require.NoError(t, c.DB.Read(t.Context()).Create(row).Error)
	}
	api, err := client.Login(t.Context(), client.Credentials{
		AuthURL: c.URL + "/identity/v3", Username: name, Password: "pw", ProjectName: name,
	})
	require.NoError(t, err)
	return api
}

// Cluster is a master and the minions that are made for it.
type Cluster struct {
	*Cloud
	T      *testing.T
	Name   string
	Dir    string
	Master *Role
}

// NewCluster configures a master, and does not start it. The settings apply to its minions too.
func (c *Cloud) NewCluster(t *testing.T, name string, settings ...string) *Cluster {
	cluster := &Cluster{Cloud: c, T: t, Name: name, Dir: t.TempDir()}
	cfg, address := c.Config, "127.0.0.1:"+services.FreePort(t)
	require.NoError(t, cfg.Override(append([]string{
		"fleet.cluster=" + name, "master.listen=" + address, "minion.master=" + address,
		"master.state_path=" + filepath.Join(cluster.Dir, "master"),
	}, settings...)...))
	cluster.Master = c.role(t, serve.Master, cfg)
	return cluster
}

// NewMinion configures a minion with a key of its own, and does not start it.
func (c *Cluster) NewMinion(name string, settings ...string) *Role {
	cfg := c.Master.Config
	dir, err := os.MkdirTemp(c.Dir, name+"-")
	require.NoError(c.T, err)
	cfg.Database, cfg.Bus.TransportURL, cfg.Minion.ID, cfg.Minion.StatePath = config.Database{}, nil, name, dir
	require.NoError(c.T, cfg.Override(settings...))
	return c.role(c.T, serve.Minion, cfg)
}

// Accept enrols and accepts minions' keys, so that they are trusted when they first connect.
func (c *Cluster) Accept(minions ...*Role) {
	keys, all := make([]client.KeyRef, len(minions)), store.New(c.DB, c.Config)
	var enrolments errgroup.Group
	enrolments.SetLimit(100)
	for i, m := range minions {
		enrolments.Go(func() error {
			identity, err := protocol.LoadIdentity(m.statePath())
			keys[i] = (client.KeyRef{Name: m.Name(), Fingerprint: identity.Fingerprint})
			if err != nil {
				return err
			}
			_, err = all.Enrol(c.T.Context(), store.Applicant{KeyRef: store.KeyRef(keys[i]), Cluster: c.Name}, math.MaxInt)
			return err
		})
	}
	require.NoError(c.T, enrolments.Wait())
	require.NoError(c.T, c.API.AcceptKeys(c.T.Context(), keys...))
}

// Await waits until exactly n of the minions that match the glob have the status.
func (c *Cluster) Await(glob string, n int, status string) {
	c.T.Helper()
	apitest.Until(c.T, fmt.Sprint(n, " of ", glob, " are ", status), func() bool {
		minions, err := c.API.Minions(c.T.Context(), glob, "")
		require.NoError(c.T, err)
		return len(slices.DeleteFunc(minions, func(m client.Minion) bool { return m.Status != status })) == n
	})
}
