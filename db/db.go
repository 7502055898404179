// Package db is Ferry's database: the models, the schema's migrations and the claims ledger, on
// MariaDB, MySQL or embedded SQLite. Not for import by other programs.
package db

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/glebarez/sqlite"
	"github.com/go-sql-driver/mysql"
	gormmysql "gorm.io/driver/mysql"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"
	"gorm.io/gorm/logger"
)

const (
	maxConnections = 16
	// idleTransactionSeconds frees the locks of a process that froze inside a transaction.
	idleTransactionSeconds = "5"
)

type engine int

const (
	engineSQLite engine = iota
	engineMariaDB
	engineMySQL
)

// DB is an open database.
type DB struct {
	gorm   *gorm.DB
	pool   *sql.DB
	engine engine
	// writer queues this process's SQLite transactions, which would otherwise poll for the file's lock.
	writer chan struct{}
}

// Open connects to mysql://user:password@host:port/name or sqlite:///path. It leaves the schema alone.
func Open(ctx context.Context, connection string) (*DB, error) {
	if path, ok := strings.CutPrefix(connection, "sqlite://"); ok {
		return openSQLite(path)
	}
	u, err := url.Parse(connection)
	if err != nil || u.Scheme != "mysql" || u.Host == "" || len(u.Path) < 2 {
		// The parser's error would repeat the password.
		return nil, errors.New("the database URL must look like mysql://user:password@host:port/name or sqlite:///path")
	}
	d, err := openMySQL(ctx, u)
	if err != nil {
		return nil, fmt.Errorf("connect to the database at %s: %w", u.Host, classify(err))
	}
	return d, nil
}

func openSQLite(path string) (*DB, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	// SQLite would make the file, and so its journals, readable by all.
	file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if err == nil {
		err = file.Close()
	}
	if err != nil && !errors.Is(err, os.ErrExist) {
		return nil, err
	}
	// Do not add _time_format: given that, the driver ignores _txlock.
	options := url.Values{
		"_txlock": {"immediate"},
		"_pragma": {"busy_timeout(10000)", "journal_mode(WAL)", "synchronous(FULL)"},
	}
	dsn := url.URL{Scheme: "file", Path: path, RawQuery: options.Encode()}
	return open(sqlite.Open(dsn.String()), engineSQLite)
}

func openMySQL(ctx context.Context, u *url.URL) (*DB, error) {
	cfg := mysql.NewConfig()
	cfg.User = u.User.Username()
	cfg.Passwd, _ = u.User.Password()
	cfg.Net, cfg.Addr, cfg.DBName = "tcp", u.Host, u.Path[1:]
	if u.Port() == "" {
		cfg.Addr = net.JoinHostPort(u.Hostname(), "3306")
	}
	cfg.ParseTime, cfg.InterpolateParams = true, true
	cfg.ClientFoundRows = true // an update that changes nothing still counts its row
	cfg.Timeout, cfg.ReadTimeout, cfg.WriteTimeout = 5*time.Second, time.Minute, time.Minute
	cfg.Logger = &mysql.NopLogger{}

	engine, err := identify(ctx, cfg)
	if err != nil {
		return nil, err
	}
	// Under REPEATABLE READ a claim would add up a snapshot taken before it won the host's lock.
	cfg.Params = map[string]string{"time_zone": "'+00:00'", "transaction_isolation": "'READ-COMMITTED'"}
	if engine == engineMariaDB {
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

func identify(ctx context.Context, cfg *mysql.Config) (engine, error) {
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
		return engineMariaDB, nil
	}
	return engineMySQL, nil
}

func open(dialector gorm.Dialector, engine engine) (*DB, error) {
	g, err := gorm.Open(dialector, &gorm.Config{
		Logger: logger.Discard, SkipDefaultTransaction: true, TranslateError: true, NowFunc: Now,
	})
	if err != nil {
		return nil, err
	}
	pool, err := g.DB()
	if err != nil {
		return nil, err
	}
	pool.SetMaxOpenConns(maxConnections)
	pool.SetMaxIdleConns(maxConnections)
	return &DB{gorm: g, pool: pool, engine: engine, writer: make(chan struct{}, 1)}, watchStatements(g)
}

// Close releases the connections. That one of them has long been dead is no error.
func (d *DB) Close() error {
	if err := d.pool.Close(); d.engine == engineSQLite {
		return err
	}
	return nil
}

// Read starts a query outside any transaction. Writes go through Tx.
func (d *DB) Read(ctx context.Context) *gorm.DB { return d.gorm.WithContext(ctx) }

// Now is the time as the database stores it. It is for the record; deadlines use Clock.
func Now() time.Time { return time.Now().UTC().Truncate(time.Microsecond) }

// Clock is SQL for the database's own time in milliseconds. Leases and heartbeats are judged by it,
// so that machines whose clocks differ still agree.
func Clock(tx *gorm.DB) string {
	if tx.Name() == sqlite.DriverName {
		return "CAST(unixepoch('subsec') * 1000 AS INTEGER)"
	}
	return "CAST(UNIX_TIMESTAMP(NOW(3)) * 1000 AS SIGNED)"
}

// After is the value of Clock once d has passed.
func After(tx *gorm.DB, d time.Duration) clause.Expr {
	return gorm.Expr(Clock(tx)+" + ?", d.Milliseconds())
}
