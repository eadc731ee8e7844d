package exporter_test

import (
	"bytes"
	"context"
	"encoding/csv"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"strconv"
	"syscall"
	"testing"

	"github.com/kernelight/kernelight/fixtures/synthetic"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/exporter"
)

func TestNamesStayTextInASpreadsheet(t *testing.T) {
	t.Parallel()
	cases := []struct{ name, want string }{
		{"gemm<a, b>", "gemm<a, b>"},
		{"=1+1", "'=1+1"},
		{" @x", "' @x"},
		{"-x", "'-x"},
		{"+x", "'+x"},
		{"\t=x", "'\t=x"},
		{"\r=x", `\r=x`},
		{"'x", "''x"},
		{"1e5", "'1e5"},
		{"007", "'007"},
		{"MARCH1", "'MARCH1"},
		{"true", "'true"},
		{"#N/A", "'#N/A"},
		{"2mm_kernel", "2mm_kernel"},
		{"a;\"b\"\nc\x1b", "a;\"b\"\nc\\x1b"},
	}
	var events []trace.Event
	for i, c := range cases {
		start := synthetic.Base + int64(i)
		events = append(events, trace.Event{Kind: trace.Operator, Name: c.name, Start: start, Bytes: trace.Some(0)})
	}
	source := exporter.Source{Reader: testenv.Trace(t, []trace.Worker{{Host: "=h"}}, events)}
	var text bytes.Buffer
	testenv.Must(t, exporter.CSV(t.Context(), &text, source))
	rows, err := csv.NewReader(&text).ReadAll()
	testenv.Must(t, err)
	for i, c := range cases {
		for column, want := range map[string]string{
			"name":     c.want,
			"host":     "'=h",
			"bytes":    "0",
			"stream":   "",
			"start_ns": strconv.FormatInt(events[i].Start, 10),
		} {
			if got := rows[i+1][slices.Index(rows[0], column)]; got != want {
				t.Errorf("%q: got %q as its %s, want %q", c.name, got, column, want)
			}
		}
	}
}

func TestAPartitionIsOneSafeDirectory(t *testing.T) {
	t.Parallel()
	for start, want := range map[int64]string{
		synthetic.Base: "date=2025-12-31/trace=..%2Fa%3Db%20c",
		5:              "date=unknown/trace=..%2Fa%3Db%20c",
	} {
		reader := testenv.Trace(t, nil, []trace.Event{{Kind: trace.Kernel, Start: start}})
		if got := exporter.Partition(exporter.Source{Name: "../a=b c", Reader: reader}); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

// fullDisk is a writer that always fails.
type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, syscall.ENOSPC }

func TestAFullDiskIsAnError(t *testing.T) {
	t.Parallel()
	source := exporter.Source{Reader: testenv.Trace(t, someWorkers, overlappingEvents(rand.New(rand.NewPCG(1, 1)), 50))}
	spans := func(ctx context.Context, w io.Writer, s exporter.Source) error {
		_, err := exporter.OTLP(ctx, s, exporter.OTLPOptions{File: w})
		return err
	}
	for format, write := range map[string]func(context.Context, io.Writer, exporter.Source) error{
		"csv": exporter.CSV, "parquet": exporter.Parquet, "perfetto": exporter.Perfetto, "otlp": spans,
	} {
		if err := write(t.Context(), fullDisk{}, source); !errors.Is(err, syscall.ENOSPC) {
			t.Errorf("%s: got the error %v, want ENOSPC", format, err)
		}
	}
}
