package db

import (
	"context"
	"database/sql/driver"
	"errors"
	"net"
	"slices"
	"strings"

	sqlite "github.com/glebarez/go-sqlite"
	"github.com/go-sql-driver/mysql"
	"gorm.io/gorm"

	"github.com/ferry/ferry/internal/fault"
)

// Error numbers of MariaDB and MySQL, and some of SQLite.
const (
	errDiskFull           = 1021
	errTooManyConnections = 1040
	errDuplicateColumn    = 1060
	errTableFull          = 1114
	errShuttingDown       = 1053
	errDuplicateIndex     = 1061
	errNoSuchTable        = 1146
	errLockWaitTimeout    = 1205
	errDeadlock           = 1213
	errConnectionKilled   = 1927

	sqliteBusy = 5
	sqliteFull = 13
	// sqliteIndexFull is SQLITE_IOERR_SHMSIZE, which means that the write-ahead log's index could not grow.
	sqliteIndexFull = 4874
)

func hasNumber(err error, numbers ...uint16) bool {
	server, ok := errors.AsType[*mysql.MySQLError](err)
	return ok && slices.Contains(numbers, server.Number)
}

func isDeadlock(err error) bool { return hasNumber(err, errDeadlock) }

// IsAlreadyAdded reports whether a statement failed because the column or the index that it adds is there.
func IsAlreadyAdded(err error) bool {
	return hasNumber(err, errDuplicateIndex, errDuplicateColumn) ||
		err != nil && strings.Contains(err.Error(), "duplicate column name") // SQLite has no code for it
}

// IsMissingTable reports whether a statement failed because its table does not exist.
func IsMissingTable(err error) bool {
	return hasNumber(err, errNoSuchTable) ||
		err != nil && strings.Contains(err.Error(), "no such table") // SQLite has no code for it
}

func isFull(err error) bool {
	embedded, isEmbedded := errors.AsType[*sqlite.Error](err)
	return isEmbedded && (embedded.Code() == sqliteFull || embedded.Code() == sqliteIndexFull) ||
		hasNumber(err, errDiskFull, errTableFull)
}

// errFull is Unavailable, so that an operation waits for free space instead of failing.
var errFull = fault.New(fault.Unavailable, "the database's disk is full, and needs free space")

// Classify turns an error into fault.Unavailable if it means that the database is unreachable, busy or full.
// Such an error says nothing about the request. Other errors are returned unchanged.
func Classify(err error) error {
	if fault.Is(err, fault.Unavailable) {
		return err
	}
	if isFull(err) {
		return errFull
	}
	_, network := errors.AsType[net.Error](err)
	embedded, isEmbedded := errors.AsType[*sqlite.Error](err)
	if network || errors.Is(err, driver.ErrBadConn) || errors.Is(err, mysql.ErrInvalidConn) ||
		errors.Is(err, context.DeadlineExceeded) || isEmbedded && embedded.Code()&0xff == sqliteBusy ||
		hasNumber(err, errTooManyConnections, errShuttingDown, errLockWaitTimeout, errDeadlock, errConnectionKilled) {
		return fault.Hide(fault.Unavailable, "the database is not answering", err)
	}
	return err
}

// deadlock records that the server has rolled a transaction back. Its statements share it through the
// context.
type deadlock struct{ err error }

type deadlockKey struct{}

// watchStatements registers gorm callbacks that classify errors and give each read a timeout. They also
// refuse a transaction's statements after a deadlock. The server has ended the transaction by then, and would
// commit each later statement on its own.
func watchStatements(g *gorm.DB) error {
	noted := func(tx *gorm.DB) *deadlock {
		if d, inTx := tx.Statement.Context.Value(deadlockKey{}).(*deadlock); inTx {
			return d
		}
		return &deadlock{}
	}
	before := func(tx *gorm.DB) { _ = tx.AddError(noted(tx).err) }
	after := func(tx *gorm.DB) {
		if isDeadlock(tx.Error) {
			noted(tx).err = tx.Error
		} else {
			tx.Error = Classify(tx.Error)
		}
	}
	const name = "ferry:watch"
	c := g.Callback()
	query := c.Query().Get("gorm:query")
	return errors.Join(
		c.Query().Replace("gorm:query", func(tx *gorm.DB) {
			unbounded := tx.Statement.Context
			if _, bounded := unbounded.Deadline(); !bounded {
				ctx, cancel := context.WithTimeout(unbounded, statementTimeout)
				defer func() { cancel(); tx.Statement.Context = unbounded }()
				tx.Statement.Context = ctx
			}
			query(tx)
		}),
		c.Query().Before("*").Register(name+":before", before), c.Query().After("*").Register(name, after),
		c.Create().Before("*").Register(name+":before", before), c.Create().After("*").Register(name, after),
		c.Update().Before("*").Register(name+":before", before), c.Update().After("*").Register(name, after),
		c.Delete().Before("*").Register(name+":before", before), c.Delete().After("*").Register(name, after),
		c.Raw().Before("*").Register(name+":before", before), c.Raw().After("*").Register(name, after),
	)
}
