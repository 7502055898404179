// Package schema holds the numbered migrations, applies them, and checks a database's version.
// Not for import by other programs.
package schema

import (
	"context"
	"crypto/md5"
	"database/sql"
	"database/sql/driver"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/pressly/goose/v3"

	"github.com/ferry/ferry/db"
)

// A released .sql file is never edited; a change is a new file with the next number.
//
//go:embed *.sql
var schemaFiles embed.FS

const versionTable = "schema_versions"

// ErrMigrate means that the schema is older than this release's.
var ErrMigrate = errors.New("run `ferry db migrate`")

// Migrate brings the schema up to this release. It is safe to interrupt and to run again.
func Migrate(ctx context.Context, d *db.DB) (version int64, err error) {
	provider, err := migrations(d)
	if err != nil {
		return 0, err
	}
	unlock, err := lockSchema(ctx, d)
	if err != nil {
		return 0, err
	}
	defer unlock()
	if err := repairVersionTable(ctx, d); err != nil {
		return 0, err
	}
	if _, err := provider.Up(ctx); err != nil {
		return 0, fmt.Errorf("migrate the database: %w", err)
	}
	sources := provider.ListSources()
	return sources[len(sources)-1].Version, Check(ctx, d)
}

// Check fails unless the schema is exactly this release's.
func Check(ctx context.Context, d *db.DB) error {
	provider, err := migrations(d)
	if err != nil {
		return err
	}
	sources := provider.ListSources()
	wanted := sources[len(sources)-1].Version
	var current int64
	// The version is read directly, because goose would create its table, and only a migration may do that.
	err = d.Read(ctx).Table(versionTable).Select("COALESCE(MAX(version_id), 0)").Find(&current).Error
	if db.IsMissingTable(err) {
		err = nil
	}
	switch {
	case err != nil:
		return fmt.Errorf("read the schema's version: %w", err)
	case current < wanted:
		return fmt.Errorf("the database has schema version %d and this release needs %d: %w", current, wanted, ErrMigrate)
	case current > wanted:
		return fmt.Errorf("the database has schema version %d and this release knows only %d: upgrade Ferry",
			current, wanted)
	}
	return nil
}

// lockSchema makes a second migration wait for the first. The lock is released by closing its connection.
func lockSchema(ctx context.Context, d *db.DB) (unlock func(), err error) {
	if d.Engine == db.SQLite {
		return func() {}, nil
	}
	conn, err := d.Pool.Conn(ctx)
	if err != nil {
		return nil, db.Classify(err)
	}
	unlock = func() { _ = conn.Raw(func(any) error { return driver.ErrBadConn }) }
	// The digest keeps the lock's name short. It is made here because MySQL 9.6 has no MD5().
	var name []byte
	err = conn.QueryRowContext(ctx, "SELECT CONCAT('ferry/', DATABASE())").Scan(&name)
	for held := false; !held && err == nil; {
		err = conn.QueryRowContext(ctx, "SELECT GET_LOCK(?, 10)", fmt.Sprintf("%x", md5.Sum(name))).Scan(&held)
	}
	if err != nil {
		unlock()
		return nil, fmt.Errorf("wait for another migration: %w", db.Classify(err))
	}
	return unlock, nil
}

// repairVersionTable adds the first row to a version table that an interrupted migration left empty, because
// goose refuses an empty one. If there is no version table, the database must have no tables at all.
func repairVersionTable(ctx context.Context, d *db.DB) error {
	var rows int64
	err := d.Read(ctx).Table(versionTable).Count(&rows).Error
	if db.IsMissingTable(err) {
		return requireEmpty(ctx, d)
	} else if err != nil || rows > 0 {
		return err
	}
	return d.Read(ctx).Exec("INSERT INTO " + versionTable + " (version_id, is_applied) VALUES (0, true)").Error
}

// requireEmpty keeps Ferry out of another program's database. Nova's has tables of the same names.
func requireEmpty(ctx context.Context, d *db.DB) error {
	tables, err := d.Read(ctx).Migrator().GetTables()
	if err == nil && len(tables) > 0 {
		err = fmt.Errorf("the database holds tables that are not Ferry's, such as %s: give Ferry an empty one", tables[0])
	}
	return err
}

func migrations(d *db.DB) (*goose.Provider, error) {
	names, err := fs.Glob(schemaFiles, "*.sql")
	if err != nil {
		return nil, err
	}
	var migrations []*goose.Migration
	for _, name := range names {
		version, err := goose.NumericComponent(name)
		if err != nil {
			return nil, err
		}
		up := &goose.GoFunc{RunTx: func(ctx context.Context, tx *sql.Tx) error { return apply(ctx, d, tx, name) }}
		migrations = append(migrations, goose.NewGoMigration(version, up, nil))
	}
	dialect := goose.DialectMySQL
	if d.Engine == db.SQLite {
		dialect = goose.DialectSQLite3
	}
	return goose.NewProvider(dialect, d.Pool, nil,
		goose.WithGoMigrations(migrations...), goose.WithTableName(versionTable), goose.WithDisableGlobalRegistry(true))
}

func apply(ctx context.Context, d *db.DB, tx *sql.Tx, name string) error {
	script, err := schemaFiles.ReadFile(name)
	if err != nil {
		return err
	}
	for statement := range strings.SplitSeq(dialectReplacer(d).Replace(string(script)), ";\n") {
		if strings.TrimSpace(statement) == "" || strings.Contains(statement, otherEngine) {
			continue
		}
		// MySQL has no IF NOT EXISTS for an index or a column, and SQLite none for a column.
		_, err := tx.ExecContext(ctx, statement)
		if err != nil && !db.IsAlreadyAdded(err) {
			return err
		}
	}
	if convert := conversions[name]; convert != nil {
		return convert(ctx, tx)
	}
	return nil
}

// conversions are the parts of migrations that SQL cannot do. Each is safe to run again.
var conversions = map[string]func(context.Context, *sql.Tx) error{
	"0009_demands.sql": moveProperties,
	"0010_devices.sql": splitHardware,
}

// otherEngine marks a statement that is meant for another engine, and is skipped.
const otherEngine = "{other_engine}"

// dialectReplacer expands the schema's {placeholders} for the database's engine. The collations compare byte
// for byte, trailing spaces included, as SQLite does.
func dialectReplacer(d *db.DB) *strings.Replacer {
	if d.Engine == db.SQLite {
		return strings.NewReplacer("{serial}", "INTEGER PRIMARY KEY AUTOINCREMENT",
			"{time}", "DATETIME", "{json}", "TEXT", "{if_new}", "IF NOT EXISTS", "{options}", "",
			"{sqlite_only}", "", "{mysql_only}", otherEngine)
	}
	collation := "utf8mb4_0900_bin"
	if d.Engine == db.MariaDB {
		collation = "utf8mb4_nopad_bin"
	}
	return strings.NewReplacer("{serial}", "BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY",
		"{time}", "DATETIME(6)", "{json}", "LONGTEXT", "{if_new}", "", "{sqlite_only}", otherEngine, "{mysql_only}", "",
		"{options}", "ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE="+collation)
}
