package db

import (
	"context"
	"database/sql/driver"
	"errors"
	"net"
	"slices"

	sqlite "github.com/glebarez/go-sqlite"
	"github.com/go-sql-driver/mysql"
	"gorm.io/gorm"

	"github.com/ferry/ferry/internal/fault"
)

// Error numbers of MariaDB and MySQL, and one of SQLite.
const (
	errTooManyConnections = 1040
	errShuttingDown       = 1053
	errDuplicateIndex     = 1061
	errLockWaitTimeout    = 1205
	errDeadlock           = 1213
	errConnectionKilled   = 1927

	sqliteBusy = 5
)

func hasNumber(err error, numbers ...uint16) bool {
	server, ok := errors.AsType[*mysql.MySQLError](err)
	return ok && slices.Contains(numbers, server.Number)
}

func isDeadlock(err error) bool { return hasNumber(err, errDeadlock) }

// classify marks the errors that say nothing of the request, only that the database is out of reach.
func classify(err error) error {
	_, network := errors.AsType[net.Error](err)
	embedded, isEmbedded := errors.AsType[*sqlite.Error](err)
	if network || errors.Is(err, driver.ErrBadConn) || errors.Is(err, mysql.ErrInvalidConn) ||
		errors.Is(err, context.DeadlineExceeded) || isEmbedded && embedded.Code()&0xff == sqliteBusy ||
		hasNumber(err, errTooManyConnections, errShuttingDown, errLockWaitTimeout, errDeadlock, errConnectionKilled) {
		return fault.Hide(fault.Unavailable, "the database is not answering", err)
	}
	return err
}

// classifyErrors applies classify to reads; Tx does the same for writes.
func classifyErrors(g *gorm.DB) error {
	after := func(tx *gorm.DB) {
		if !isDeadlock(tx.Error) {
			tx.Error = classify(tx.Error)
		}
	}
	return errors.Join(
		g.Callback().Query().After("*").Register("ferry:classify", after),
		g.Callback().Row().After("*").Register("ferry:classify", after),
	)
}
