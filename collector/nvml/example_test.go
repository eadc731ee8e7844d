//go:build linux && cgo

package nvml_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/kernelight/kernelight/collector/nvml"
)

// Serve writes lines of JSON: readings on a machine that has a GPU, and one fault on any other.
func ExampleServe() {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	out := &firstWrite{cancel: cancel}
	_ = nvml.Serve(ctx, out) // A fault is in the output too.
	fmt.Println(json.Valid(out.line))
	// Output: true
}

// firstWrite keeps the first line that it is given, and then ends the sampling.
type firstWrite struct {
	line   []byte
	cancel context.CancelFunc
}

func (w *firstWrite) Write(line []byte) (int, error) {
	if w.line == nil {
		w.line = bytes.Clone(line)
	}
	w.cancel()
	return len(line), nil
}
