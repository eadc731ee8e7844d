// Package parquet exports a trace as one table, in a partition of a directory that many traces can share.
package parquet

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/exportsource"
	"github.com/kernelight/kernelight/trace/internal/importkit"
)

const bufferSize = 1 << 20

// Partition returns the directory for a trace's file in Hive's layout: date=DAY/trace=NAME, with NAME percent-encoded.
func Partition(source *exportsource.Source) string {
	date := "unknown" // A Hive null would stop pyarrow from opening a directory that has no other date.
	if origin := source.Origin(); origin >= importkit.EpochFloor {
		date = time.Unix(0, origin).UTC().Format(time.DateOnly)
	}
	var name strings.Builder
	for _, b := range []byte(cmp.Or(source.Name, "trace")) {
		isAlphanumeric := b >= 'a' && b <= 'z' || b >= 'A' && b <= 'Z' || b >= '0' && b <= '9'
		if isAlphanumeric || b == '-' || b == '_' || b == '.' {
			name.WriteByte(b)
		} else {
			fmt.Fprintf(&name, "%%%02X", b)
		}
	}
	return "date=" + date + "/trace=" + name.String()
}

// Write writes one Parquet file. Device work, host events and counters each have row groups of their own,
// so that a query can skip the others. The workers and the warnings go in the file's metadata.
func Write(ctx context.Context, w io.Writer, source *exportsource.Source) error {
	out := &errorKeeper{buffer: bufio.NewWriterSize(w, bufferSize)}
	table := newTableWriter(out, source.Columns())
	hostKinds := slices.DeleteFunc(exportsource.AllKinds(), func(kind trace.Kind) bool {
		return kind.OnDevice() || kind == trace.Counter
	})
	addRows := func(rows *exportsource.Rows) error { return cmp.Or(table.addRows(rows), out.err) }
	for _, kinds := range [][]trace.Kind{exportsource.DeviceKinds, hostKinds, {trace.Counter}} {
		if err := cmp.Or(source.ScanRows(ctx, kinds, addRows), table.endRowGroup()); err != nil {
			return err
		}
	}
	metadata, err := json.Marshal(map[string]any{
		"workers":  source.ExportedWorkers(),
		"warnings": append([]trace.Warning{}, source.Reader.Warnings()...),
	})
	if err != nil {
		return err
	}
	if err := table.file.AppendKeyValueMetadata("kernelight", string(metadata)); err != nil {
		return err
	}
	return cmp.Or(table.file.Close(), out.buffer.Flush())
}

// errorKeeper is a writer that hides its errors from the Parquet library, which panics on some and ignores others.
type errorKeeper struct {
	buffer *bufio.Writer
	err    error
}

func (k *errorKeeper) Write(data []byte) (int, error) {
	_, k.err = k.buffer.Write(data) // A bufio.Writer repeats its first error.
	return len(data), nil
}
