package perfetto

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/exportsource"
	"github.com/kernelight/kernelight/trace/internal/importkit"
	"github.com/kernelight/kernelight/trace/internal/traceevent"
)

// Format is what Write writes. It must come before the formats that take other lists of trace events.
var Format = importkit.Format{Recognize: recognize}

// These are the members of an event's args that an import reads.
const (
	fieldDevice = traceevent.FirstArgument + iota
	fieldStream
	fieldThread
	fieldCorrelation
	fieldOperator
	fieldBytes
	fieldSequence
	fieldAttributes
	fieldStack
	fieldValue
	fieldTrack
	fieldCounter
)

var fieldsByName = map[string]traceevent.Field{
	"device":      fieldDevice,
	"stream":      fieldStream,
	"thread":      fieldThread,
	"correlation": fieldCorrelation,
	"operator":    fieldOperator,
	"bytes":       fieldBytes,
	"sequence":    fieldSequence,
	"attributes":  fieldAttributes,
	"stack":       fieldStack,
	"value":       fieldValue,
	"track":       fieldTrack,
	"counter":     fieldCounter,
}

// kindsByName finds an event's kind from its category.
var kindsByName = func() map[string]trace.Kind {
	byName := map[string]trace.Kind{}
	for _, kind := range exportsource.AllKinds() {
		byName[kind.String()] = kind
	}
	return byName
}()

// exportedFile is a file that Write wrote, as a source to import.
type exportedFile struct {
	header
	list   *traceevent.List
	target *importkit.Target
	// series holds, for each counter's track, an event with all of the counter's fields but its time and value.
	series map[counterTrack]trace.Event
	batch  trace.Batch
	// err is the first failure to write to the target.
	err error
}

// counterTrack identifies a counter's track by the index of its worker in the header, and by its name.
type counterTrack struct {
	worker int
	name   string
}

// recognize returns a source for an input that has our header, and nil for any other.
func recognize(_ context.Context, in *importkit.Input) (importkit.Source, error) {
	f := &exportedFile{series: map[counterTrack]trace.Event{}}
	hasHeader := false
	var headerErr error
	list, err := traceevent.Find(in, func(key string, text []byte) {
		if key == headerKey {
			hasHeader = true
			headerErr = json.Unmarshal(text, &f.header)
		}
	})
	f.list = list
	switch {
	case !hasHeader:
		return nil, nil
	case f.Version > formatVersion:
		return nil, fmt.Errorf("it was exported by a later Kernelight, in version %d of the format; upgrade", f.Version)
	case headerErr != nil:
		return nil, fmt.Errorf("its list of workers is malformed: %w", headerErr)
	case list == nil:
		return nil, err
	}
	return f, nil
}

// IsExport reports whether a source is a file that Write wrote.
func IsExport(source importkit.Source) bool {
	_, isExport := source.(*exportedFile)
	return isExport
}

// Import restores the events with their original times, the warnings and the workers.
func (f *exportedFile) Import(ctx context.Context, target *importkit.Target) error {
	f.target = target
	target.TrustTimes = true
	fieldOf := func(key []byte) traceevent.Field { return fieldsByName[string(key)] }
	writeError := func() error { return f.err }
	ending, err := f.list.Read(ctx, traceevent.InOrderDialect(fieldOf, f.addRecord, writeError))
	if err != nil {
		return err
	}
	f.flush()
	ending.Warn(target, target.Events)
	for _, warning := range f.Warnings {
		target.Warn(warning)
	}
	f.setWorkers()
	return f.err
}

// setWorkers gives the target the header's workers, with the ids that they have in the new trace.
func (f *exportedFile) setWorkers() {
	indexByOldID := map[int32]int{}
	for index, w := range f.Workers {
		indexByOldID[w.ID] = index
	}
	for index, w := range f.Workers {
		hostIndex, found := indexByOldID[exportsource.HostWorker(w.Worker)]
		w.ID = f.target.WorkerID(index)
		w.SharesProcessWith = trace.Optional{}
		if found && hostIndex != index {
			w.SharesProcessWith = trace.Some(int64(f.target.WorkerID(hostIndex)))
		}
		f.target.SetWorker(w.Worker)
	}
}

// addRecord imports one entry of the file's list, or skips it if it is only there to be looked at.
// It reports false for an entry that is malformed.
func (f *exportedFile) addRecord(r *traceevent.Record) (isValid bool) {
	kind := kindsByName[r.Text(traceevent.Category)]
	phase := r.Phase()
	declaresSeries := phase == phaseMetadata && r.Text(traceevent.Name) == seriesMetadata
	isEvent := kind != 0 && (phase == phaseSlice || phase == phaseCounter)
	if !declaresSeries && !isEvent {
		return true
	}
	worker := int(r.Number(traceevent.Process).Or(0)) - 1
	if worker < 0 || worker >= len(f.Workers) {
		return false
	}
	var e trace.Event
	switch {
	case declaresSeries:
		f.addSeries(r, worker)
		return true
	case phase == phaseCounter:
		e, isValid = f.parseSample(r, worker)
	default:
		e, isValid = parseSlice(r, kind)
	}
	e.Start += f.OriginNS - f.Workers[worker].ShiftNS
	e.Worker = f.target.WorkerID(worker)
	if !isValid || e.Start <= -importkit.MaxTime || e.Start >= importkit.MaxTime {
		return false
	}
	const batchRows = 8192
	f.batch.Append(&e)
	if f.batch.Len() == batchRows {
		f.flush()
	}
	return true
}

// addSeries remembers which counter a track shows. It copies the texts, since the record's memory is reused.
func (f *exportedFile) addSeries(r *traceevent.Record, worker int) {
	f.series[counterTrack{worker, strings.Clone(r.Text(fieldTrack))}] = trace.Event{
		Kind:       trace.Counter,
		Name:       strings.Clone(r.Text(fieldCounter)),
		Device:     r.Number(fieldDevice),
		Attributes: strings.Clone(r.Text(fieldAttributes)),
	}
}

// parseSample returns a counter's sample, with the time that it has in the file.
func (f *exportedFile) parseSample(r *traceevent.Record, worker int) (e trace.Event, isValid bool) {
	e, isDeclared := f.series[counterTrack{worker, r.Text(traceevent.Name)}]
	start, hasTime := r.Time(traceevent.Microseconds)
	value, err := strconv.ParseFloat(r.Text(fieldValue), 64)
	e.Start = start
	e.Value = value
	return e, isDeclared && hasTime && err == nil
}

// parseSlice returns the event that a slice stands for, with the time that it has in the file.
func parseSlice(r *traceevent.Record, kind trace.Kind) (e trace.Event, isValid bool) {
	e = trace.Event{
		Kind:        kind,
		Name:        r.Text(traceevent.Name),
		Device:      r.Number(fieldDevice),
		Stream:      r.Number(fieldStream),
		Thread:      r.Number(fieldThread),
		Correlation: r.Number(fieldCorrelation),
		Operator:    r.Number(fieldOperator),
		Bytes:       r.Number(fieldBytes),
		Sequence:    r.Number(fieldSequence),
		Attributes:  r.Text(fieldAttributes),
		Stack:       r.Text(fieldStack),
	}
	isValid = r.ReadTimes(&e, traceevent.Microseconds)
	return e, isValid
}

// flush writes the batch to the target, unless an earlier write has failed, and empties it.
func (f *exportedFile) flush() {
	if f.err == nil && f.batch.Len() > 0 {
		f.err = f.target.Write(&f.batch)
	}
	f.batch.Reset()
}
