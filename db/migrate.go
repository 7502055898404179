package db

import (
	"context"
	"database/sql"
	"embed"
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

// Migrate brings the schema up to this release. It is safe to interrupt and to run again.
func (d *DB) Migrate(ctx context.Context) (version int64, err error) {
	provider, err := d.migrations()
	if err != nil {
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
	current, wanted, err := provider.GetVersions(ctx)
	switch {
	case err != nil:
		return fmt.Errorf("read the schema's version: %w", err)
	case current < wanted:
		return fmt.Errorf("the database has schema version %d and this release needs %d: run `ferry db migrate`", current, wanted)
	case current > wanted:
		return fmt.Errorf("the database has schema version %d and this release knows only %d: upgrade Ferry", current, wanted)
	}
	return nil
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
		// MySQL has no CREATE INDEX IF NOT EXISTS.
		if _, err := tx.ExecContext(ctx, statement); err != nil && !hasNumber(err, errDuplicateIndex) {
			return err
		}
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
