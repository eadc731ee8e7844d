// Package sqlitefile reads a profiler's SQLite file. The tables and columns of such a file vary with the profiler's
// version, so a missing table reads as empty and a missing column as null.
package sqlitefile

import (
	"context"
	"database/sql"
	"encoding/binary"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	_ "modernc.org/sqlite" // It registers the driver.

	"github.com/kernelight/kernelight/trace/internal/importkit"
)

const (
	magic       = "SQLite format 3\x00"
	headerBytes = 100
)

// DB is an open SQLite file.
type DB struct {
	// Err is the first failure of a query. Once it is set, queries return no rows. A caller may set it to stop them.
	Err error

	ctx context.Context
	db  *sql.DB
	// columns holds the set of columns of each table. All names are in lower case.
	columns map[string]map[string]bool
}

// HasTableWithPrefix reports whether the input is an SQLite file with a table whose name starts with one of the
// prefixes, in any letter case.
func HasTableWithPrefix(ctx context.Context, in *importkit.Input, prefixes ...string) (bool, error) {
	if !in.HasPrefix(magic) {
		return false, nil
	}
	db, err := Open(ctx, in)
	if err != nil {
		return false, err
	}
	defer db.Close()
	for table := range db.columns {
		for _, prefix := range prefixes {
			if strings.HasPrefix(table, strings.ToLower(prefix)) {
				return true, nil
			}
		}
	}
	return false, nil
}

// Open opens an input for reading. It never changes the file.
func Open(ctx context.Context, in *importkit.Input) (*DB, error) {
	address, err := readOnlyAddress(ctx, in)
	if err != nil {
		return nil, err
	}
	d := &DB{ctx: ctx, columns: map[string]map[string]bool{}}
	d.db, err = sql.Open("sqlite", address)
	if err != nil {
		return nil, err
	}
	// Only plain tables count, because a view or a virtual table could run for ever.
	const listColumns = `SELECT lower(t.name), lower(c.name) FROM sqlite_master t, pragma_table_info(t.name) c
		WHERE t.type = 'table' AND t.rootpage > 0`
	d.Query(listColumns, func(row Row) {
		table, column := row.Text(0), row.Text(1)
		if d.columns[table] == nil {
			d.columns[table] = map[string]bool{}
		}
		d.columns[table][column] = true
	})
	if d.Err != nil {
		d.Close()
		return nil, unreadableError(d.Err)
	}
	return d, nil
}

// readOnlyAddress returns the URI with which SQLite opens the input. It fails if the file is truncated.
func readOnlyAddress(ctx context.Context, in *importkit.Input) (string, error) {
	header, _ := in.Head(headerBytes)
	declaredSize := sizeInHeader(header)
	path, err := in.PlainFile(ctx)
	if err != nil {
		return "", err
	}
	path, err = filepath.Abs(path)
	if err != nil {
		return "", err
	}
	options := "mode=ro&immutable=1" // SQLite then makes no file beside it.
	if log, err := os.Stat(path + "-wal"); err == nil && log.Size() > 0 {
		options = "mode=ro" // The write-ahead log holds the latest rows, and immutable=1 would ignore it.
	} else if info, err := os.Stat(path); err == nil && info.Size() < declaredSize {
		return "", fmt.Errorf("it is an SQLite database that is cut short, at %d of its %d bytes; fetch it again",
			info.Size(), declaredSize)
	}
	address := url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(path), "/"), RawQuery: options}
	return address.String(), nil
}

// sizeInHeader returns the size of the file according to its header, or 0 if the header does not say.
func sizeInHeader(header []byte) int64 {
	const (
		pageSizeOffset      = 16
		changeCounterOffset = 24
		pageCountOffset     = 28
		// The page count is valid only if the number here equals the change counter.
		validForOffset = 92
	)
	if len(header) < headerBytes {
		return 0
	}
	if binary.BigEndian.Uint32(header[changeCounterOffset:]) != binary.BigEndian.Uint32(header[validForOffset:]) {
		return 0
	}
	pageSize := int64(binary.BigEndian.Uint16(header[pageSizeOffset:]))
	if pageSize == 1 { // It stands for a size that does not fit in 16 bits.
		pageSize = 1 << 16
	}
	return pageSize * int64(binary.BigEndian.Uint32(header[pageCountOffset:]))
}

func unreadableError(cause error) error {
	return fmt.Errorf("it is an SQLite database that cannot be read: %w", cause)
}

// Close closes the file.
func (d *DB) Close() { _ = d.db.Close() }

// HasTable reports whether a table exists.
func (d *DB) HasTable(table string) bool { return d.columns[strings.ToLower(table)] != nil }

// SelectSQL returns a query for the given columns of a table, which are separated by spaces. A column that the
// table lacks is null, and a table that is absent has no rows.
func (d *DB) SelectSQL(table, columns string) string {
	existing := d.columns[strings.ToLower(table)]
	expressions := strings.Fields(columns)
	for i, column := range expressions {
		expressions[i] = `"` + column + `"`
		if !existing[strings.ToLower(column)] {
			expressions[i] = "NULL AS " + expressions[i]
		}
	}
	query := "SELECT " + strings.Join(expressions, ", ")
	if existing == nil {
		return query + " WHERE 0"
	}
	return query + " FROM " + table
}

// EachRow calls visit with each row of SelectSQL(table, columns).
func (d *DB) EachRow(table, columns string, visit func(Row)) {
	d.Query(d.SelectSQL(table, columns), visit)
}

// Query calls visit with each row of a query. A row is valid only during its call. A failure is stored in Err.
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
	names, _ := rows.Columns() // It fails only when the rows are closed.
	row := make(Row, len(names))
	destinations := make([]any, len(names))
	for i := range row {
		destinations[i] = &row[i]
	}
	for d.Err == nil && rows.Next() {
		d.Err = rows.Scan(destinations...)
		if d.Err == nil {
			visit(row)
		}
	}
	if d.Err == nil {
		d.Err = rows.Err()
	}
}

// ReportFailure is called after the last query. If one failed, it returns the error when the sink has no events,
// and otherwise only warns that the file is damaged.
func (d *DB) ReportFailure(sink *importkit.Sink) error {
	switch {
	case d.ctx.Err() != nil:
		return d.ctx.Err()
	case d.Err != nil && sink.Len() == 0:
		return unreadableError(d.Err)
	case d.Err != nil:
		sink.WarnDamaged(d.Err, sink.Len())
	}
	return nil
}
