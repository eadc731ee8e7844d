// Package database reads a profiler's SQLite file, whose tables and columns vary by version.
package database

import (
	"context"
	"database/sql"
	"encoding/binary"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	_ "modernc.org/sqlite" // the driver

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/intake"
	"github.com/kernelight/kernelight/trace/internal/jsonscan"
)

const magic = "SQLite format 3\x00"

// DB is an open file. Its first failure stays in Err, and later queries then give nothing.
type DB struct {
	Err error

	ctx     context.Context
	db      *sql.DB
	columns map[string]map[string]bool // by table, in lower case
}

// HasTable reports whether the input is SQLite with a table whose name has one of the prefixes.
func HasTable(ctx context.Context, in *intake.Input, prefixes ...string) (bool, error) {
	if !in.StartsWith(magic) {
		return false, nil
	}
	db, err := Open(ctx, in)
	if err != nil {
		return false, err
	}
	defer db.Close()
	for table := range db.columns {
		if slices.ContainsFunc(
			prefixes,
			func(prefix string) bool { return strings.HasPrefix(table, strings.ToLower(prefix)) },
		) {
			return true, nil
		}
	}
	return false, nil
}

// Open never changes the file, nor makes one beside it.
func Open(ctx context.Context, in *intake.Input) (*DB, error) {
	header, _ := in.Head(100) // a failure to read comes back from File
	wanted := sizeIn(header)
	path, err := in.File(ctx)
	if err == nil {
		path, err = filepath.Abs(path)
	}
	if err != nil {
		return nil, err
	}
	options := "mode=ro&immutable=1"
	if log, err := os.Stat(path + "-wal"); err == nil && log.Size() > 0 { // it holds the latest rows
		options = "mode=ro"
	} else if info, err := os.Stat(path); err == nil && info.Size() < wanted {
		return nil, fmt.Errorf(
			"it is an SQLite database that is cut short, at %d of its %d bytes; fetch it again",
			info.Size(),
			wanted,
		)
	}
	address := url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(path), "/"), RawQuery: options}
	d := &DB{ctx: ctx, columns: map[string]map[string]bool{}}
	d.db, err = sql.Open("sqlite", address.String())
	if err != nil {
		return nil, err
	}
	// Only plain tables count: a view could run for ever.
	d.Query(
		`SELECT lower(t.name), lower(c.name) FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table' AND t.rootpage > 0`,
		func(r Row) {
			if d.columns[r.Text(0)] == nil {
				d.columns[r.Text(0)] = map[string]bool{}
			}
			d.columns[r.Text(0)][r.Text(1)] = true
		},
	)
	if d.Err != nil {
		d.Close()
		return nil, fmt.Errorf("it is an SQLite database that cannot be read: %w", d.Err)
	}
	return d, nil
}

// sizeIn returns the size that a header promises, or 0. Its count of pages holds only if two counters of changes agree.
func sizeIn(header []byte) int64 {
	if len(header) < 100 || string(header[24:28]) != string(header[92:96]) {
		return 0
	}
	pageSize := int64(binary.BigEndian.Uint16(header[16:]))
	if pageSize == 1 {
		pageSize = 1 << 16
	}
	return pageSize * int64(binary.BigEndian.Uint32(header[28:]))
}

// Close lets go of the file.
func (d *DB) Close() { _ = d.db.Close() }

// Has reports whether a table exists, with all of the columns.
func (d *DB) Has(table string, columns ...string) bool {
	has := d.columns[strings.ToLower(table)]
	for _, column := range columns {
		if !has[strings.ToLower(column)] {
			return false
		}
	}
	return has != nil
}

// Select returns the query for a table's columns, given with spaces between. Those that it lacks are null.
func (d *DB) Select(table, columns string) string {
	names := strings.Fields(columns)
	for i, name := range names {
		names[i] = `"` + name + `"`
		if !d.Has(table, name) {
			names[i] = "NULL AS " + names[i]
		}
	}
	from := " FROM " + table
	if !d.Has(table) {
		from = " WHERE 0"
	}
	return "SELECT " + strings.Join(names, ", ") + from
}

// Each visits the rows of Select. A table that is absent has none.
func (d *DB) Each(table, columns string, visit func(Row)) { d.Query(d.Select(table, columns), visit) }

// Query visits a query's rows, each of which is valid only during its call.
func (d *DB) Query(query string, visit func(Row), arguments ...any) {
	if d.Err != nil {
		return
	}
	rows, err := d.db.QueryContext(d.ctx, query, arguments...)
	if err != nil {
		d.Err = err
		return
	}
	defer rows.Close()
	names, _ := rows.Columns() // it fails only when closed
	row, into := make(Row, len(names)), make([]any, len(names))
	for i := range row {
		into[i] = &row[i]
	}
	for d.Err == nil && rows.Next() {
		d.Err = rows.Scan(into...)
		if d.Err == nil {
			visit(row)
		}
	}
	if d.Err == nil {
		d.Err = rows.Err()
	}
}

// Settle turns a failure into the import's error if nothing was read, and otherwise into a warning.
func (d *DB) Settle(sink *intake.Sink) error {
	switch {
	case d.ctx.Err() != nil:
		return d.ctx.Err()
	case d.Err != nil && sink.Len() == 0:
		return fmt.Errorf("it is an SQLite database that cannot be read: %w", d.Err)
	case d.Err != nil:
		sink.Warnf(
			"damaged-input",
			intake.FetchAgain,
			"it is damaged (%v); kept the %d events before that",
			d.Err,
			sink.Len(),
		)
	}
	return nil
}

// Row is one result of a query.
type Row []any

// Number also reads one that was stored as text.
func (r Row) Number(i int) trace.Optional {
	switch value := r[i].(type) {
	case int64:
		return trace.Some(value)
	case float64:
		return trace.Some(int64(value))
	case string:
		return jsonscan.Optional([]byte(value))
	}
	return trace.Optional{}
}

// Int is Number, with 0 for unknown.
func (r Row) Int(i int) int64 { return r.Number(i).Or(0) }

// Text returns "" for null.
func (r Row) Text(i int) string {
	switch value := r[i].(type) {
	case nil:
		return ""
	case string:
		return value
	case []byte:
		return string(value)
	}
	return fmt.Sprint(r[i])
}

// Span returns an event from the start and end in the first two columns. One that lacks either has an impossible time.
func (r Row) Span(kind trace.Kind, name string) trace.Event {
	if !r.Number(0).Known() || !r.Number(1).Known() {
		return trace.Event{Start: intake.MaxTime}
	}
	return trace.Event{Kind: kind, Name: name, Start: r.Int(0), Duration: r.Int(1) - r.Int(0)}
}
