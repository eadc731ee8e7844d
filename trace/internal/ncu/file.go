// Package ncu imports the CSV that Nsight Compute prints, from its details page or its raw page.
package ncu

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kernelight/kernelight/trace/internal/intake"
	"github.com/kernelight/kernelight/trace/internal/sheet"
)

// Format is Nsight Compute's.
var Format = intake.Format{Recognise: recognise}

type file struct{ *sheet.Table }

func recognise(_ context.Context, in *intake.Input) (intake.Source, error) {
	if table := sheet.Find(in, "kernel", isHeader); table != nil {
		return file{table}, checkPage(table.Columns)
	}
	head, _ := in.Head(64 << 10) // a later format says why it cannot be read
	if cause := whyNoTable(head); cause != "" {
		return nil, fmt.Errorf("%w: %s", intake.ErrUnknownFormat, cause)
	}
	return nil, nil
}

func isHeader(names []string) bool {
	return slices.Contains(names, "kernel name") && slices.Contains(names, "process id")
}

func checkPage(names []string) error {
	switch {
	case slices.Contains(names, "invocations"):
		return errors.New(
			"it is an Nsight Compute summary, which has no single launches; export it again without --print-summary",
		)
	case !slices.Contains(names, "id"):
		return errors.New("it is an Nsight Compute table without the column ID, which tells launches apart")
	case slices.Contains(names, "metric name") && !slices.Contains(names, "metric value"):
		return errors.New("it is an Nsight Compute table without the column Metric Value")
	}
	return nil
}

// whyNoTable explains a file that Nsight Compute wrote in some other form, and gives "" for any other.
func whyNoTable(text []byte) string {
	if bytes.HasPrefix(text, []byte("NVR\x00")) {
		return "it is an Nsight Compute report; convert it with ncu --import REPORT --csv --page raw"
	}
	if !bytes.HasPrefix(text, []byte("==PROF==")) && !bytes.HasPrefix(text, []byte("==ERROR==")) {
		return ""
	}
	for line := range bytes.Lines(text) {
		if bytes.HasPrefix(line, []byte("==ERROR==")) || bytes.HasPrefix(line, []byte("==WARNING== No kernels")) {
			return fmt.Sprintf("it is an Nsight Compute log with no results: %.200s", bytes.TrimSpace(line))
		}
	}
	return "it is an Nsight Compute log with no CSV header that has Process ID and Kernel Name; run ncu with --csv"
}
