package db

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"
	gormmysql "gorm.io/driver/mysql"

	"github.com/ferry/ferry/internal/certs"
	"github.com/ferry/ferry/internal/config"
)

// idleTransactionSeconds is how long MariaDB lets a transaction sit idle. This frees the locks of a process
// that hangs inside one.
const idleTransactionSeconds = "5"

func mysqlConfig(settings config.Database) (*mysql.Config, error) {
	u, err := url.Parse(settings.Connection)
	// The message must not include the parser's error, which would repeat the password. An "@" after the host
	// means that part of the password was parsed as the host, which a connection error would then show.
	if err != nil || u.Scheme != "mysql" || u.Host == "" || len(u.Path) < 2 ||
		strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") {
		return nil, errors.New("the database URL must look like mysql://user:password@host:port/name or sqlite:///path; " +
			"a password with one of / ? # % goes in database.password_file")
	}
	for option := range u.Query() {
		if option != "charset" { // always utf8mb4
			return nil, fmt.Errorf(
				"the database URL has the option %q, which Ferry would ignore; TLS is set with database.tls and database.cafile",
				option,
			)
		}
	}
	cfg := mysql.NewConfig()
	inURL, _ := u.User.Password()
	cfg.Passwd, err = config.Secret(cmp.Or(settings.Password, inURL), settings.PasswordFile)
	if err != nil {
		return nil, fmt.Errorf("database.password_file: %w", err)
	}
	if settings.UsesTLS() {
		cfg.TLS, err = certs.Client(settings.CAFile, settings.CertFile, settings.KeyFile)
		if err != nil {
			return nil, fmt.Errorf("the database's certificates: %w", err)
		}
		cfg.TLS.ServerName = u.Hostname()
	}
	cfg.User, cfg.DBName = u.User.Username(), u.Path[1:]
	cfg.Net, cfg.Addr = "tcp", net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "3306"))
	cfg.ParseTime, cfg.InterpolateParams = true, true
	cfg.ClientFoundRows = true // an update that changes nothing still counts its row
	cfg.Timeout, cfg.ReadTimeout, cfg.WriteTimeout = 5*time.Second, time.Minute, time.Minute
	cfg.Logger = &mysql.NopLogger{}
	return cfg, nil
}

func openMySQL(ctx context.Context, cfg *mysql.Config) (*DB, error) {
	engine, err := identify(ctx, cfg)
	if err != nil {
		return nil, err
	}
	// Use READ COMMITTED. Under REPEATABLE READ, a claim would sum the host's usage from a snapshot that was
	// taken before it got the host's lock.
	cfg.Params = map[string]string{"time_zone": "'+00:00'", "transaction_isolation": "'READ-COMMITTED'"}
	if engine == MariaDB {
		cfg.Params = map[string]string{
			"time_zone": "'+00:00'", "tx_isolation": "'READ-COMMITTED'",
			"idle_transaction_timeout": idleTransactionSeconds,
		}
	}
	connector, err := mysql.NewConnector(cfg)
	if err != nil {
		return nil, err
	}
	return open(gormmysql.New(gormmysql.Config{Conn: sql.OpenDB(connector), SkipInitializeWithVersion: true}), engine)
}

func identify(ctx context.Context, cfg *mysql.Config) (Engine, error) {
	connector, err := mysql.NewConnector(cfg)
	if err != nil {
		return 0, err
	}
	pool := sql.OpenDB(connector)
	defer func() { _ = pool.Close() }()
	var version string
	if err := pool.QueryRowContext(ctx, "SELECT VERSION()").Scan(&version); err != nil {
		return 0, err
	}
	if strings.Contains(version, "MariaDB") {
		return MariaDB, nil
	}
	return MySQL, nil
}

// IsGalera reports whether the server is a node of a Galera cluster, whose row locks hold only on the node
// that took them.
func (d *DB) IsGalera(ctx context.Context) (bool, error) {
	if d.Engine == SQLite {
		return false, nil
	}
	var name, value string
	err := d.Pool.QueryRowContext(ctx, "SHOW GLOBAL VARIABLES LIKE 'wsrep_on'").Scan(&name, &value)
	if errors.Is(err, sql.ErrNoRows) {
		err = nil
	}
	return value == "ON", Classify(err)
}
