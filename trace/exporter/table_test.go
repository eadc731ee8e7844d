package exporter_test

import (
	"bytes"
	"context"
	"encoding/csv"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"

	"github.com/kernelight/kernelight/fixtures/synthetic"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/exporter"
)

func TestNamesStayTextInASpreadsheet(t *testing.T) {
	t.Parallel()
	cases := [][2]string{
		{
			"gemm<a, b>",
			"gemm<a, b>",
		},
		{"=1+1", "'=1+1"},
		{" @x", "' @x"},
		{"-x", "'-x"},
		{"+x", "'+x"},
		{"\t=x", "'\t=x"},
		{"\r=x", `\r=x`},
		{"'x", "''x"},
		{
			"1e5",
			"'1e5",
		},
		{"007", "'007"},
		{"MARCH1", "'MARCH1"},
		{"true", "'true"},
		{"#N/A", "'#N/A"},
		{"2mm_kernel", "2mm_kernel"},
		{"a;\"b\"\nc\x1b", "a;\"b\"\nc\\x1b"},
	}
	var events []trace.Event
	for i, c := range cases {
		events = append(
			events,
			trace.Event{Kind: trace.Operator, Name: c[0], Start: synthetic.Base + int64(i), Bytes: trace.Some(0)},
		)
	}
	var text bytes.Buffer
	testenv.Must(
		t,
		exporter.CSV(
			t.Context(),
			&text,
			exporter.Source{Reader: testenv.Trace(t, []trace.Worker{{Host: "=h"}}, events)},
		),
	)
	rows, err := csv.NewReader(&text).ReadAll()
	testenv.Must(t, err)
	for i, c := range cases {
		at := func(column string) string { return rows[i+1][slices.Index(rows[0], column)] }
		if at("name") != c[1] || at("host") != "'=h" || at("bytes") != "0" || at("stream") != "" ||
			at("start_ns") != trace.Some(events[i].Start).String() {
			t.Errorf("%q gives %q", c[0], rows[i+1])
		}
	}
}

func TestAPartitionIsOneSafeFolder(t *testing.T) {
	t.Parallel()
	for start, want := range map[int64]string{synthetic.Base: "date=2025-12-31/trace=..%2Fa%3Db%20c", 5: "date=unknown/trace=..%2Fa%3Db%20c"} {
		if got := exporter.Partition(
			exporter.Source{
				Name:   "../a=b c",
				Reader: testenv.Trace(t, nil, []trace.Event{{Kind: trace.Kernel, Start: start}}),
			},
		); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, syscall.ENOSPC }

func TestAFullDiskIsAnError(t *testing.T) {
	t.Parallel()
	source := exporter.Source{Reader: testenv.Trace(t, someWorkers, tangle(rand.New(rand.NewPCG(1, 1)), 50))}
	spans := func(ctx context.Context, w io.Writer, s exporter.Source) error {
		_, err := exporter.OTLP(ctx, s, exporter.OTLPOptions{File: w})
		return err
	}
	for i, write := range []func(context.Context, io.Writer, exporter.Source) error{exporter.CSV, exporter.Parquet, exporter.Perfetto, spans} {
		if err := write(t.Context(), fullDisk{}, source); !errors.Is(err, syscall.ENOSPC) {
			t.Errorf("format %d: %v", i, err)
		}
	}
}
