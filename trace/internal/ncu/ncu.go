// Package ncu imports the CSV that NVIDIA Nsight Compute prints. Its details page has a row for each metric of each
// kernel launch, and its raw page has a row for each launch, with a column for each metric.
package ncu

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/trace/internal/csvtable"
	"github.com/kernelight/kernelight/trace/internal/importkit"
)

// Format imports Nsight Compute's CSV.
var Format = importkit.Format{Recognize: recognize}

var missingDurations = finding.Register("missing-durations", "import",
	"Nsight Compute measured some launches without `gpu__time_duration.sum`, so they count with a duration of 0.")

// source is one of Nsight Compute's CSV files.
type source struct{ table *csvtable.Table }

// recognize accepts Nsight Compute's CSV. For its other kinds of output it returns an error that says what to do.
func recognize(_ context.Context, in *importkit.Input) (importkit.Source, error) {
	if table := csvtable.Find(in, "kernel", isHeader); table != nil {
		return source{table}, checkColumns(table.Columns)
	}
	const sniffBytes = 64 << 10
	head, _ := in.Head(sniffBytes)
	if explanation := explainOtherOutput(head); explanation != "" {
		return nil, fmt.Errorf("%w: %s", importkit.ErrUnknownFormat, explanation)
	}
	return nil, nil
}

func isHeader(columns []string) bool {
	return csvtable.HasColumns(columns, "kernel name", "process id")
}

// checkColumns returns an error if a table lacks what is needed to read single launches from it.
func checkColumns(columns []string) error {
	has := func(name string) bool { return csvtable.HasColumns(columns, name) }
	switch {
	case has("invocations"):
		return errors.New("it is an Nsight Compute summary, which has no single launches; " +
			"export it again without --print-summary")
	case !has("id"):
		return errors.New("it is an Nsight Compute table without the column ID, which tells launches apart")
	case has("metric name") && !has("metric value"):
		return errors.New("it is an Nsight Compute table without the column Metric Value")
	}
	return nil
}

// explainOtherOutput says what is wrong with a file that Nsight Compute wrote but that holds no table, given its
// first bytes. It returns "" for a file from any other program.
func explainOtherOutput(head []byte) string {
	if bytes.HasPrefix(head, []byte("NVR\x00")) {
		return "it is an Nsight Compute report; convert it with ncu --import REPORT --csv --page raw"
	}
	if !bytes.HasPrefix(head, []byte("==PROF==")) && !bytes.HasPrefix(head, []byte("==ERROR==")) {
		return ""
	}
	for line := range bytes.Lines(head) {
		if bytes.HasPrefix(line, []byte("==ERROR==")) || bytes.HasPrefix(line, []byte("==WARNING== No kernels")) {
			return fmt.Sprintf("it is an Nsight Compute log with no results: %.200s", bytes.TrimSpace(line))
		}
	}
	return "it is an Nsight Compute log with no CSV header that has Process ID and Kernel Name; run ncu with --csv"
}

// Import writes a kernel event for each launch, and a worker for each process on each device.
func (s source) Import(ctx context.Context, target *importkit.Target) error {
	target.TrustTimes = true
	writer := &launchWriter{target: target, workerIDs: map[workerKey]int32{}}
	parser := &rowParser{launchByKey: map[launchKey]*launch{}}
	if err := parser.parse(ctx, s.table, writer.write); err != nil {
		return err
	}
	if target.Events == 0 {
		return errors.New("it is an Nsight Compute table with no launches: no row has an ID, a Kernel Name and metrics")
	}
	parser.warn(target)
	if writer.withoutDuration > 0 {
		target.Warnf(missingDurations, "Add gpu__time_duration.sum to ncu's --metrics.",
			"%d of its %d launches have no duration, and count as 0 in totals", writer.withoutDuration, target.Events)
	}
	writer.duplicates.Warn(target, "launch(es)")
	return nil
}
