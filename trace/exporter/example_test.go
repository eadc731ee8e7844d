package exporter_test

import (
	"context"
	"encoding/csv"
	"fmt"
	"log"
	"strings"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/exporter"
)

func ExampleCSV() {
	reader, err := trace.Temporary(func(w *trace.Writer) error {
		w.SetWorker(trace.Worker{ID: 0})
		var batch trace.Batch
		batch.Append(&trace.Event{Kind: trace.Kernel, Name: "gemm", Start: 1000, Duration: 250})
		return w.Write(&batch)
	})
	if err != nil {
		log.Fatal(err)
	}
	defer reader.Close()

	var text strings.Builder
	if err := exporter.CSV(context.Background(), &text, exporter.Source{Reader: reader}); err != nil {
		log.Print(err)
		return
	}
	rows, _ := csv.NewReader(strings.NewReader(text.String())).ReadAll()
	for _, row := range rows {
		fmt.Println(row[:4])
	}
	// Output:
	// [kind name start_ns duration_ns]
	// [kernel gemm 1000 250]
}
