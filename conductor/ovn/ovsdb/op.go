package ovsdb

import "time"

// Op is one operation of a transaction.
type Op struct {
	Op        string   `json:"op"`
	Table     string   `json:"table"`
	UUID      string   `json:"uuid,omitzero"`
	Where     []Clause `json:"where,omitzero"`
	Row       Row      `json:"row,omitzero"`
	Columns   []string `json:"columns,omitzero"`
	Mutations []Clause `json:"mutations,omitzero"`
	Until     string   `json:"until,omitzero"`
	Rows      []Row    `json:"rows,omitzero"`
	Timeout   *int64   `json:"timeout,omitzero"`
}

// Clause is a condition or a mutation: a column, a function and a value.
type Clause [3]Value

// Where makes a clause.
func Where(column, function string, value Value) Clause {
	return Clause{String(column), String(function), value}
}

// ID is the condition that finds one row, which OVSDB does without a search.
func ID(id string) Clause { return Where("_uuid", "==", UUID(id)) }

// all gives the empty list that OVSDB wants for no conditions.
func all(where []Clause) []Clause { return append([]Clause{}, where...) }

// Select reads some columns of the rows that meet the conditions.
func Select(table string, columns []string, where ...Clause) Op {
	return Op{Op: "select", Table: table, Columns: columns, Where: all(where)}
}

// Insert makes a row that has the id.
func Insert(table, id string, row Row) Op { return Op{Op: "insert", Table: table, UUID: id, Row: row} }

// Update sets some columns of a row.
func Update(table, id string, row Row) Op {
	return Op{Op: "update", Table: table, Where: []Clause{ID(id)}, Row: row}
}

// Mutate changes a column of the rows that meet the conditions, whatever it holds.
func Mutate(table string, mutation Clause, where ...Clause) Op {
	return Op{Op: "mutate", Table: table, Mutations: []Clause{mutation}, Where: all(where)}
}

// Delete deletes a row.
func Delete(table, id string) Op { return Op{Op: "delete", Table: table, Where: []Clause{ID(id)}} }

// Await fails the transaction unless some row meets the conditions within the timeout.
func Await(table string, timeout time.Duration, where ...Clause) Op {
	return Op{
		Op: "wait", Table: table, Where: all(where), Columns: []string{"_uuid"}, Until: "!=", Rows: []Row{},
		Timeout: new(timeout.Milliseconds()),
	}
}

// Require fails the transaction unless some row meets the conditions.
func Require(table string, where ...Clause) Op { return Await(table, 0, where...) }

// Forbid fails the transaction if any row meets the conditions.
func Forbid(table string, where ...Clause) Op {
	op := Require(table, where...)
	op.Until = "=="
	return op
}
