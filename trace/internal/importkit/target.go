package importkit

import (
	"fmt"
	"math"
	"slices"

	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/trace"
)

// These bounds are in nanoseconds.
const (
	// MaxDuration is a year. Longer events could overflow a sum of durations.
	MaxDuration = 365 * 24 * 3600 * 1_000_000_000
	// MaxTime is the largest start time. It leaves room to add a base time or a duration.
	MaxTime = math.MaxInt64 / 2
	// EpochFloor is a time in 2001. A time from there on counts from the Unix epoch, and an earlier one does not.
	EpochFloor = 1_000_000_000_000_000_000
)

// Target is the destination of one input's events, workers and warnings. It checks the events' times as they pass.
type Target struct {
	*trace.Writer
	Classifier *kernelclass.Classifier
	// Path is the input's path, which starts its warnings. Name is the shorter form that the trace stores.
	Path, Name string
	// Several inputs are read at the same time, yet worker ids must not depend on timing. So this input's workers
	// get the ids FirstID, FirstID+IDStride, and so on.
	FirstID, IDStride int32

	// Origin is the start time that the source gives to a record whose time in the file is 0.
	Origin int64
	// TrustTimes is set by a source whose times need no check, because Kernelight made them.
	TrustTimes bool
	// NestedKernels is set by a source in which one piece of device work may enclose others on its stream.
	NestedKernels bool

	// Events is the number of events that have been written. The first starts at Start, and the last ends at End.
	Events, Start, End int64

	warnings []trace.Warning
	times    timeSummary
	shift    int64 // It is the sum of the shifts that ShiftAll has applied.
	// These count the events whose duration was negative.
	negativeOnDevice, negativeOnHost int
}

// WorkerID returns the id of the input's nth worker, counted from 0.
func (t *Target) WorkerID(n int) int32 { return t.FirstID + int32(n)*t.IDStride }

// Write marks the batch's collectives, sets its negative durations to 0, and writes it.
func (t *Target) Write(batch *trace.Batch) error {
	if t.Events == 0 {
		t.Start, t.End = math.MaxInt64, math.MinInt64
	}
	t.Events += int64(batch.Len())
	for row, start := range batch.Start {
		if batch.Duration[row] < 0 {
			t.zeroNegativeDuration(batch, row)
		}
		t.Start = min(t.Start, start)
		t.End = max(t.End, start+batch.Duration[row])
	}
	if !t.TrustTimes {
		t.times.add(batch, t.Origin)
	}
	if !t.TrustTimes && !t.NestedKernels {
		t.times.durations.add(batch, t.Origin)
	}
	batch.MarkCollectives(t.Classifier.IsCollective)
	return t.Writer.Write(batch)
}

func (t *Target) zeroNegativeDuration(batch *trace.Batch, row int) {
	batch.Duration[row] = 0
	if batch.Kind[row].OnDevice() {
		t.negativeOnDevice++
	} else {
		t.negativeOnHost++
	}
}

// TimeFilter returns a filter that rejects the written events whose times are false, or nil if there are none.
func (t *Target) TimeFilter() *TimeFilter { return t.times.newFilter(t.Origin, t.shift) }

// BaseTime returns the total offset that has been added to the times in the file.
func (t *Target) BaseTime() int64 { return t.Origin + t.shift }

// Redirect prepares the target for writing the input's events again, to another trace and with other worker ids.
// The warnings stay, and the times are not checked a second time.
func (t *Target) Redirect(w *trace.Writer, firstID, idStride int32) {
	t.Writer = w
	t.FirstID, t.IDStride = firstID, idStride
	t.Events = 0
	t.TrustTimes = true
}

// ShiftAll adds an offset to the times of all events that have been written for the input's workers.
func (t *Target) ShiftAll(workerCount int, nanoseconds int64) {
	for n := range workerCount {
		t.Shift(t.WorkerID(n), nanoseconds)
	}
	t.Start += nanoseconds
	t.End += nanoseconds
	t.shift += nanoseconds
}

// Warn keeps a warning. It reaches the trace only once the input is known not to be a duplicate.
func (t *Target) Warn(warning trace.Warning) { t.warnings = append(t.warnings, warning) }

// Warnf is Warn for a message that is formatted as by fmt.Sprintf, and follows the input's path.
func (t *Target) Warnf(id, advice, format string, args ...any) {
	t.Warn(trace.Warning{ID: id, Message: t.Path + ": " + fmt.Sprintf(format, args...), Advice: advice})
}

// WarnTruncated warns that the input is cut short after the given number of events.
func (t *Target) WarnTruncated(keptEvents int64) {
	t.Warnf(TruncatedInput, AdviceFetchAgain, "it is cut short; kept the %d whole events before the cut", keptEvents)
}

// WarnDamaged warns that the input could not be read beyond the given number of events.
func (t *Target) WarnDamaged(cause error, keptEvents int64) {
	t.Warnf(DamagedInput, AdviceFetchAgain, "it is damaged (%v); kept the %d events before that", cause, keptEvents)
}

// IsDamaged reports whether the input is known to be truncated or damaged.
func (t *Target) IsDamaged() bool {
	return slices.ContainsFunc(t.warnings, func(w trace.Warning) bool {
		return w.ID == TruncatedInput || w.ID == DamagedInput
	})
}

// Warnings returns all of the input's warnings, including those for events with negative durations.
func (t *Target) Warnings() []trace.Warning {
	if t.negativeOnDevice > 0 {
		t.Warnf(InvalidTimes, AdviceIncompleteRecords,
			"%d kernel(s) or copies end before they begin, and count with a duration of 0", t.negativeOnDevice)
	}
	if t.negativeOnHost > 0 {
		t.Warnf(trace.SkippedInput, "",
			"%d host event(s) have no end, and count with a duration of 0", t.negativeOnHost)
	}
	t.negativeOnDevice, t.negativeOnHost = 0, 0
	return t.warnings
}

// ReadMergedFile calls read for one of the several files that a source has merged, so that the warnings and the
// error name that file.
func (t *Target) ReadMergedFile(in *Input, read func() error) error {
	mainPath := t.Path
	t.Path = in.Path
	err := read()
	t.Path = mainPath
	if err != nil && in.Path != mainPath {
		return fmt.Errorf("%s, which belongs with it: %w", in.Name, err)
	}
	return err
}
