package db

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
)

// A released file in schema/ is never edited; a change is a new file with the next number.
//
//go:embed schema/*.sql
var schemaFiles embed.FS

const versionTable = "schema_versions"

// ErrMigrate means that the schema is older than this release's.
var ErrMigrate = errors.New("run `ferry db migrate`")

// Migrate brings the schema up to this release. It is safe to interrupt and to run again.
func (d *DB) Migrate(ctx context.Context) (version int64, err error) {
	provider, err := d.migrations()
	if err != nil {
		return 0, err
	}
	unlock, err := d.lockSchema(ctx)
	if err != nil {
		return 0, err
	}
	defer unlock()
	if err := d.mendVersions(ctx); err != nil {
		return 0, err
	}
	if _, err := provider.Up(ctx); err != nil {
		return 0, fmt.Errorf("migrate the database: %w", err)
	}
	sources := provider.ListSources()
	return sources[len(sources)-1].Version, d.CheckSchema(ctx)
}

// CheckSchema fails unless the schema is exactly this release's.
func (d *DB) CheckSchema(ctx context.Context) error {
	provider, err := d.migrations()
	if err != nil {
		return err
	}
	sources := provider.ListSources()
	wanted := sources[len(sources)-1].Version
	var current int64
	// goose would create its table here, which is for a migration alone to do.
	err = d.Read(ctx).Table(versionTable).Select("COALESCE(MAX(version_id), 0)").Find(&current).Error
	if isMissingTable(err) {
		err = nil
	}
	switch {
	case err != nil:
		return fmt.Errorf("read the schema's version: %w", err)
	case current < wanted:
		return fmt.Errorf("the database has schema version %d and this release needs %d: %w", current, wanted, ErrMigrate)
	case current > wanted:
		return fmt.Errorf("the database has schema version %d and this release knows only %d: upgrade Ferry", current, wanted)
	}
	return nil
}

// lockSchema makes a second migration wait for the first. The lock goes with its connection.
func (d *DB) lockSchema(ctx context.Context) (unlock func(), err error) {
	if d.engine == engineSQLite {
		return func() {}, nil
	}
	conn, err := d.pool.Conn(ctx)
	if err != nil {
		return nil, classify(err)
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
		return nil, fmt.Errorf("wait for another migration: %w", classify(err))
	}
	return unlock, nil
}

// mendVersions finishes a table of versions that was created but not given its first row, which goose refuses.
func (d *DB) mendVersions(ctx context.Context) error {
	var rows int64
	err := d.Read(ctx).Table(versionTable).Count(&rows).Error
	if isMissingTable(err) {
		return d.requireEmpty(ctx)
	} else if err != nil || rows > 0 {
		return err
	}
	return d.Read(ctx).Exec("INSERT INTO " + versionTable + " (version_id, is_applied) VALUES (0, true)").Error
}

// requireEmpty keeps Ferry out of another program's database. Nova's has tables of the same names.
func (d *DB) requireEmpty(ctx context.Context) error {
	tables, err := d.Read(ctx).Migrator().GetTables()
	if err == nil && len(tables) > 0 {
		err = fmt.Errorf("the database holds tables that are not Ferry's, such as %s: give Ferry an empty one", tables[0])
	}
	return err
}

func (d *DB) migrations() (*goose.Provider, error) {
	names, err := fs.Glob(schemaFiles, "schema/*.sql")
	if err != nil {
		return nil, err
	}
	var migrations []*goose.Migration
	for _, name := range names {
		version, err := goose.NumericComponent(name)
		if err != nil {
			return nil, err
		}
		up := &goose.GoFunc{RunTx: func(ctx context.Context, tx *sql.Tx) error { return d.apply(ctx, tx, name) }}
		migrations = append(migrations, goose.NewGoMigration(version, up, nil))
	}
	dialect := goose.DialectMySQL
	if d.engine == engineSQLite {
		dialect = goose.DialectSQLite3
	}
	return goose.NewProvider(dialect, d.pool, nil,
		goose.WithGoMigrations(migrations...), goose.WithTableName(versionTable), goose.WithDisableGlobalRegistry(true))
}

func (d *DB) apply(ctx context.Context, tx *sql.Tx, name string) error {
	script, err := schemaFiles.ReadFile(name)
	if err != nil {
		return err
	}
	for statement := range strings.SplitSeq(d.spelling().Replace(string(script)), ";\n") {
		if strings.TrimSpace(statement) == "" {
			continue
		}
		// MySQL has no IF NOT EXISTS for an index or a column, and SQLite none for a column.
		_, err := tx.ExecContext(ctx, statement)
		if err != nil && !hasNumber(err, errDuplicateIndex, errDuplicateColumn) && !strings.Contains(err.Error(), "duplicate column name") {
			return err
		}
	}
	if name == "schema/0009_demands.sql" {
		return moveProperties(ctx, tx)
	}
	return nil
}

// spelling fills in the schema's words in braces. The collations compare byte for byte, trailing
// spaces included, as SQLite does.
func (d *DB) spelling() *strings.Replacer {
	if d.engine == engineSQLite {
		return strings.NewReplacer("{serial}", "INTEGER PRIMARY KEY AUTOINCREMENT",
			"{time}", "DATETIME", "{json}", "TEXT", "{if_new}", "IF NOT EXISTS", "{options}", "")
	}
	collation := "utf8mb4_0900_bin"
	if d.engine == engineMariaDB {
		collation = "utf8mb4_nopad_bin"
	}
	return strings.NewReplacer("{serial}", "BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY",
		"{time}", "DATETIME(6)", "{json}", "LONGTEXT", "{if_new}", "",
		"{options}", "ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE="+collation)
}
