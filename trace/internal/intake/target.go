// Package intake is what the importers of all formats share.
package intake

import (
	"errors"
	"fmt"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/kernelname"
)

// ErrUnknownFormat is wrapped when a file is no trace at all, as opposed to a
// trace that cannot be read.
var ErrUnknownFormat = errors.New("unknown format")

// ErrNotJSON goes with ErrUnknownFormat when a file does not even begin like JSON.
var ErrNotJSON = errors.New("it is not JSON")

// Target is where the events of one input go.
type Target struct {
	*trace.Writer
	Classifier *kernelname.Classifier
	// Path is the input as messages name it, and Name as the trace stores it.
	Path, Name string
	// Inputs are read at once, yet ids must not depend on timing. So this
	// input's workers take every IDStride-th id from FirstID.
	FirstID, IDStride int32
}

// WorkerID returns the id for the input's nth worker, counted from 0.
func (t *Target) WorkerID(n int) int32 { return t.FirstID + int32(n)*t.IDStride }

// Write marks the batch's collectives and writes it.
func (t *Target) Write(batch *trace.Batch) error {
	t.Classifier.Mark(batch)
	return t.Writer.Write(batch)
}

// Warnf stores a warning about the input.
func (t *Target) Warnf(id, advice, format string, args ...any) {
	t.Warn(trace.Warning{ID: id, Message: t.Path + ": " + fmt.Sprintf(format, args...), Advice: advice})
}
