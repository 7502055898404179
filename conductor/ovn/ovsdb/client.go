// Package ovsdb reaches OVN's northbound database through `ovsdb-client`. Not for import by other programs.
package ovsdb

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"

	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/process"
)

const (
	database = "OVN_Northbound"
	// maxArgument is the longest argument that Linux passes to a program.
	maxArgument = 128<<10 - 1
)

// Refusal means that a transaction has certainly changed nothing. After any other error, it may have been committed.
type Refusal struct {
	// Op is the index of the operation that failed, or the number of operations if their sum was at fault.
	Op     int
	Reason string
}

func (r *Refusal) Error() string { return r.Reason }

// ErrTooLarge means that a transaction was not sent, because it does not fit on a command line.
var ErrTooLarge = errors.New("the transaction is larger than 128 KiB")

// Client runs one program for each call.
type Client struct {
	server  string
	options []string
	// unusable says which setting is missing. Only conductors need those, so it is not refused with the others.
	unusable error
}

// New takes the connection and its TLS files from the settings.
func New(cfg config.Network) Client {
	c := Client{
		server:  strings.Join(strings.Fields(strings.ReplaceAll(cfg.NorthboundConnection, ",", " ")), ","),
		options: []string{"--format=json", "-vsyslog:off", "-vconsole:warn", "-vPATTERN:console:%m"},
	}
	if strings.Contains(c.server, "ssl:") {
		c.options = append(c.options,
			"--private-key="+cfg.NorthboundKey, "--certificate="+cfg.NorthboundCert, "--ca-cert="+cfg.NorthboundCA)
		if slices.Contains([]string{cfg.NorthboundKey, cfg.NorthboundCert, cfg.NorthboundCA}, "") {
			c.unusable = errors.New("ssl: needs network.ovn_nb_private_key, ovn_nb_certificate and ovn_nb_ca_cert")
		}
	}
	return c
}

func (c Client) command(ctx context.Context, verb string, args ...string) (*exec.Cmd, error) {
	path, err := process.Find("ovsdb-client")
	if err := cmp.Or(c.unusable, err); err != nil {
		return nil, err
	}
	return exec.CommandContext(ctx, path, slices.Concat(c.options, []string{"--", verb, c.server}, args)...), nil
}

// Result is the answer to one operation.
type Result struct {
	Rows    []Row  `json:"rows"`
	Error   string `json:"error"`
	Details string `json:"details"`
}

// passing lists the errors that say nothing about the transaction, such as those of a cluster's election.
var passing = []string{
	"cluster error", "not leader", "I/O error", "resources exhausted", "permission error", "not allowed",
}

// Transact does all the operations or none, and returns a result for each.
func (c Client) Transact(ctx context.Context, ops ...Op) ([]Result, error) {
	list, err := json.Marshal(ops)
	if err != nil {
		return nil, err
	}
	request := fmt.Sprintf("[%q,%s", database, list[1:])
	if len(request) > maxArgument {
		return nil, ErrTooLarge
	}
	cmd, err := c.command(ctx, "transact", request)
	if err != nil {
		return nil, err
	}
	out, err := process.Output(cmd)
	if err != nil && ctx.Err() != nil {
		return nil, fmt.Errorf("no answer from %s: %w", c.server, ctx.Err())
	} else if err != nil {
		return nil, err
	}
	var results []Result
	if err := json.Unmarshal([]byte(out), &results); err != nil {
		return nil, fmt.Errorf("ovsdb-client printed %.200q: %w", out, err)
	}
	for i, result := range results {
		reason := strings.TrimSuffix(result.Error+": "+result.Details, ": ")
		if slices.Contains(passing, result.Error) {
			return nil, errors.New(reason)
		} else if result.Error != "" {
			return nil, &Refusal{Op: i, Reason: reason}
		}
	}
	if len(results) != len(ops) {
		return nil, fmt.Errorf("ovsdb-client gave %d results for %d operations", len(results), len(ops))
	}
	return results, nil
}

// Observer is told of one row.
type Observer func(id string, row Row, deleted bool)

// Monitor passes on some columns of a table's rows: first as they are, and then whenever they change. It returns when
// ctx ends or the connection does.
func (c Client) Monitor(ctx context.Context, table string, columns []string, see Observer) error {
	cmd, err := c.command(ctx, "monitor", database, table, strings.Join(columns, ","))
	if err != nil {
		return err
	}
	cmd.Stdout = &updates{see: see}
	child, err := process.Start(cmd)
	if err != nil {
		return err
	}
	return child.Wait()
}

// updates decodes a monitor's output, which has one table on each line.
type updates struct {
	see     Observer
	partial []byte
}

func (u *updates) Write(output []byte) (int, error) {
	for line := range bytes.Lines(output) {
		if u.partial = append(u.partial, line...); !bytes.HasSuffix(line, []byte("\n")) {
			break
		}
		var table struct {
			Headings []string  `json:"headings"`
			Data     [][]Value `json:"data"`
		}
		if err := json.Unmarshal(u.partial, &table); err != nil {
			return 0, err
		}
		u.partial = nil
		var id Value
		for _, cells := range table.Data {
			row := Row{}
			for i := range min(len(cells), len(table.Headings)) {
				row[table.Headings[i]] = cells[i]
			}
			// A change is two lines: "old" has the row's id, and "new" its values.
			action := row["action"].Text()
			if action != "new" {
				id = row["row"]
			}
			if action != "old" {
				u.see(id.Text(), row, action == "delete")
			}
		}
	}
	return len(output), nil
}
