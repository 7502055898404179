package services

import (
	"errors"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
)

// Dump returns the statements that recreate a database's tables. If rows is true, they restore the rows too.
func Dump(t testing.TB, database *db.DB, rows bool) (statements []string) {
	t.Helper()
	read := database.Read(t.Context())
	for _, table := range tables(t, read) {
		if read.Name() == "sqlite" {
			var made []string
			require.NoError(t,
				read.Raw("SELECT sql FROM sqlite_master WHERE tbl_name = ? AND sql IS NOT NULL ORDER BY type DESC, name",
					table).Scan(&made).Error)
			statements = append(statements, made...)
		} else {
			var made string
			require.NoError(t, read.Raw("SHOW CREATE TABLE "+table).Row().Scan(&table, &made))
			statements = append(statements, regexp.MustCompile(` AUTO_INCREMENT=\d+`).ReplaceAllString(made, ""))
		}
		if rows {
			statements = append(statements, inserts(t, read, table)...)
		}
	}
	return statements
}

func tables(t testing.TB, read *gorm.DB) []string {
	names, err := read.Migrator().GetTables()
	require.NoError(t, err)
	return slices.DeleteFunc(slices.Sorted(slices.Values(names)), func(name string) bool {
		return strings.HasPrefix(name, "sqlite_")
	})
}

func inserts(t testing.TB, read *gorm.DB, table string) (statements []string) {
	none, err := read.Table(table).Limit(0).Rows()
	require.NoError(t, err)
	columns, err := none.Columns()
	require.NoError(t, errors.Join(err, none.Close()))
	values := "CONCAT_WS(', ', QUOTE(`" + strings.Join(columns, "`), QUOTE(`") + "`))"
	require.NoError(t, read.Raw("SELECT CONCAT('INSERT INTO "+table+" VALUES (', "+values+", ')') FROM "+table).
		Scan(&statements).Error)
	return statements
}

// Restore replaces a database's tables with those of a Dump.
func Restore(t testing.TB, database *db.DB, statements []string) {
	t.Helper()
	read := database.Read(t.Context())
	pool, err := read.DB()
	require.NoError(t, err)
	var drops []string
	for _, table := range tables(t, read) {
		drops = append(drops, "DROP TABLE "+table)
	}
	for _, statement := range append(drops, statements...) {
		_, err := pool.ExecContext(t.Context(), statement)
		require.NoError(t, err, statement)
	}
}
