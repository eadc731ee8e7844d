package intake

import (
	"fmt"
	"math"
	"slices"

	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/trace"
)

const (
	// MaxDuration is a year. Longer events would overflow a sum.
	MaxDuration = 365 * 24 * 3600 * 1_000_000_000
	// MaxTime leaves room to add a base or a duration.
	MaxTime = math.MaxInt64 / 2
	// EpochFloor is the year 2001. Times from there on count from the epoch.
	EpochFloor = 1_000_000_000_000_000_000

	// FetchAgain is the advice for a file that is cut short or damaged.
	FetchAgain = "If the profiler was still writing, or a copy was interrupted, fetch the file again."
	// IncompleteRecords is the advice for events whose times are false.
	IncompleteRecords = "A profiler writes such times when it cannot complete a record, as when GPU memory is short. " +
		"If they are many, record again."
)

// Target is where the events of one input go.
type Target struct {
	*trace.Writer
	Classifier *kernelclass.Classifier
	// Path is the input as messages name it, and Name as the trace stores it.
	Path, Name string
	// Inputs are read at once, yet ids must not depend on timing. So this
	// input's workers take every IDStride-th id from FirstID.
	FirstID, IDStride int32

	// Origin is the time at which the source writes a record whose own time is 0.
	Origin int64
	// TrustTimes is set by a source whose times need no check, because Kernelight made them.
	TrustTimes bool
	// NestedKernels is set by a source in which one piece of device work may enclose others on its stream.
	NestedKernels bool

	// Events have been written, from the time First to Last.
	Events, First, Last int64

	warnings []trace.Warning
	times    timeSummary
	shift    int64
	// These count the events that end before they begin.
	reversedOnDevice, reversedOnHost int
}

// WorkerID returns the id for the input's nth worker, counted from 0.
func (t *Target) WorkerID(n int) int32 { return t.FirstID + int32(n)*t.IDStride }

// Write marks the batch's collectives, sets its negative durations to 0, and writes it.
func (t *Target) Write(batch *trace.Batch) error {
	if t.Events == 0 {
		t.First, t.Last = math.MaxInt64, math.MinInt64
	}
	t.Events += int64(batch.Len())
	for row, start := range batch.Start {
		if batch.Duration[row] < 0 {
			t.repairDuration(batch, row)
		}
		t.First, t.Last = min(t.First, start), max(t.Last, start+batch.Duration[row])
	}
	if !t.TrustTimes {
		t.times.add(batch, t.Origin)
	}
	if !t.TrustTimes && !t.NestedKernels {
		t.times.streams.add(batch, t.Origin)
	}
	batch.MarkCollectives(t.Classifier.IsCollective)
	return t.Writer.Write(batch)
}

func (t *Target) repairDuration(batch *trace.Batch, row int) {
	batch.Duration[row] = 0
	if batch.Kind[row].OnDevice() {
		t.reversedOnDevice++
	} else {
		t.reversedOnHost++
	}
}

// TimeFilter returns nil unless some of the events that have been written have false times.
func (t *Target) TimeFilter() *TimeFilter { return t.times.filter(t.Origin, t.shift) }

// Base returns what has been added in all to the file's own times.
func (t *Target) Base() int64 { return t.Origin + t.shift }

// Restart has the input's events written anew, to another trace. The warnings stay.
func (t *Target) Restart(w *trace.Writer, firstID, idStride int32) {
	t.Writer, t.FirstID, t.IDStride = w, firstID, idStride
	t.Events, t.TrustTimes = 0, true
}

// ShiftAll moves the events of the input's workers, of which there are so many.
func (t *Target) ShiftAll(workers int, nanoseconds int64) {
	for n := range workers {
		t.Shift(t.WorkerID(n), nanoseconds)
	}
	t.First, t.Last = t.First+nanoseconds, t.Last+nanoseconds
	t.shift += nanoseconds
}

// Warn holds a warning back until the input is known not to be a duplicate.
func (t *Target) Warn(warning trace.Warning) { t.warnings = append(t.warnings, warning) }

// IsDamaged reports whether the input is known to have lost its end.
func (t *Target) IsDamaged() bool {
	return slices.ContainsFunc(t.warnings, func(w trace.Warning) bool {
		return w.ID == "truncated-input" || w.ID == "damaged-input"
	})
}

// Warnings returns all that there is to say of the input.
func (t *Target) Warnings() []trace.Warning {
	if t.reversedOnDevice > 0 {
		t.Warnf("invalid-times", IncompleteRecords,
			"%d kernel(s) or copies end before they begin, and count with a duration of 0", t.reversedOnDevice)
	}
	if t.reversedOnHost > 0 {
		t.Warnf(
			trace.SkippedInput,
			"",
			"%d host event(s) have no end, and count with a duration of 0",
			t.reversedOnHost,
		)
	}
	t.reversedOnDevice, t.reversedOnHost = 0, 0
	return t.warnings
}

// Warnf stores a warning about the input.
func (t *Target) Warnf(id, advice, format string, args ...any) {
	t.Warn(trace.Warning{ID: id, Message: t.Path + ": " + fmt.Sprintf(format, args...), Advice: advice})
}

// Within runs read on one of the files that a source has joined, so that warnings and errors name that file.
func (t *Target) Within(in *Input, read func() error) error {
	first := t.Path
	t.Path = in.Path
	err := read()
	t.Path = first
	if err != nil && in.Path != first {
		return fmt.Errorf("with it, %s: %w", in.Name, err)
	}
	return err
}
