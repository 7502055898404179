// Package db connects to MariaDB, MySQL or embedded SQLite, and has the helpers for transactions, queries and
// pages. Each subpackage owns a group of tables. Not for import by other programs.
package db

import (
	"context"
	"database/sql"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"
	"time"

	"github.com/glebarez/sqlite"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"
	"gorm.io/gorm/logger"

	"github.com/ferry/ferry/internal/config"
)

const maxConnections = 16

// Engine is a kind of database server.
type Engine int

// The supported engines.
const (
	SQLite Engine = iota
	MariaDB
	MySQL
)

// DB is an open database.
type DB struct {
	gorm *gorm.DB
	// Pool and Engine are exported for the migrations.
	Pool   *sql.DB
	Engine Engine
	// writer queues this process's SQLite transactions, which would otherwise poll for the file's lock.
	writer  chan struct{}
	reserve reserve
}

// Open connects to mysql://user:password@host:port/name or sqlite:///path. It leaves the schema alone.
func Open(ctx context.Context, connection string) (*DB, error) {
	return Connect(ctx, config.Database{Connection: connection})
}

// Connect is like Open, but also takes the settings for a password and for TLS.
func Connect(ctx context.Context, settings config.Database) (*DB, error) {
	if path, ok := strings.CutPrefix(settings.Connection, "sqlite://"); ok {
		return openSQLite(path)
	}
	cfg, err := mysqlConfig(settings)
	if err != nil {
		return nil, err
	}
	d, err := openMySQL(ctx, cfg)
	if err != nil {
		return nil, fmt.Errorf("connect to the database at %s: %w", cfg.Addr, Classify(err))
	}
	return d, nil
}

func openSQLite(path string) (*DB, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	if err := prepareSQLiteFile(path); err != nil {
		return nil, err
	}
	// Do not add _time_format: given that, the driver ignores _txlock.
	options := url.Values{
		"_txlock": {"immediate"},
		"_pragma": {"busy_timeout(10000)", "journal_mode(WAL)", "synchronous(FULL)"},
	}
	dsn := url.URL{Scheme: "file", Path: path, RawQuery: options.Encode()}
	d, err := open(sqlite.Open(dsn.String()), SQLite)
	if err == nil {
		d.reserve = reserve(path + "-reserve")
	}
	return d, err
}

func open(dialector gorm.Dialector, engine Engine) (*DB, error) {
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
	return &DB{gorm: g, Pool: pool, Engine: engine, writer: make(chan struct{}, 1)}, watchStatements(g)
}

// Close releases the connections. With a database server it ignores errors, which only mean that a connection
// was already dead.
func (d *DB) Close() error {
	err := d.Pool.Close()
	if d.Engine == SQLite {
		return err
	}
	return nil
}

// Ping fails unless the database answers.
func (d *DB) Ping(ctx context.Context) error { return Classify(d.Pool.PingContext(ctx)) }

// Read starts a query outside any transaction. Writes go through Tx or Write.
func (d *DB) Read(ctx context.Context) *gorm.DB { return d.gorm.WithContext(ctx) }

// Now returns the time at the precision that the database stores. Use it for timestamps, and use Clock for
// deadlines.
func Now() time.Time { return time.Now().UTC().Truncate(time.Microsecond) }

// Clock returns SQL for the database's own time in milliseconds. Leases and heartbeats are compared with it,
// so that machines whose clocks differ still agree.
func Clock(tx *gorm.DB) string {
	if tx.Name() == sqlite.DriverName {
		return "CAST(unixepoch('subsec') * 1000 AS INTEGER)"
	}
	return "CAST(UNIX_TIMESTAMP(NOW(3)) * 1000 AS SIGNED)"
}

// After returns SQL for the value that Clock will have once d has passed.
func After(tx *gorm.DB, d time.Duration) clause.Expr {
	return gorm.Expr(Clock(tx)+" + ?", d.Milliseconds())
}
