package model

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"

	"github.com/kernelight/kernelight/analyze/inspect"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/tui/internal/ui"
)

// Dataset is an open trace, or one snapshot of a live recording. Jobs may read its fields, which never change.
// Only the browser's own goroutine may call Retain and Release.
type Dataset struct {
	// Reader is nil until a trace has been opened.
	Reader *trace.Reader
	// Period spans all the events.
	Period
	// Workers is in the order in which they are shown.
	Workers    []*Worker
	WorkerByID map[int32]*Worker
	EventCount int64
	// HasDeviceWork is set if there is any kernel, collective, memcpy or memset.
	HasDeviceWork bool
	// IsHostOnly is set if the host's operators are analysed in place of device work.
	IsHostOnly bool

	references int
}

// EmptyDataset returns the dataset that stands in until a trace has been opened.
func EmptyDataset() *Dataset { return &Dataset{Period: Period{From: 0, To: 1}, references: 1} }

// NewDataset describes a trace from its index, without reading any event. The last Release closes the reader.
func NewDataset(reader *trace.Reader) *Dataset {
	d := EmptyDataset()
	d.Reader = reader
	d.IsHostOnly = inspect.IsHostOnly(reader)
	d.WorkerByID = map[int32]*Worker{}
	labels := inspect.WorkerLabels(reader)
	for _, described := range reader.Workers() {
		worker := &Worker{Worker: described, Label: labels[described.ID]}
		d.Workers = append(d.Workers, worker)
		d.WorkerByID[worker.ID] = worker
	}
	slices.SortStableFunc(d.Workers, compareWorkers)

	span := Period{From: math.MaxInt64, To: math.MinInt64}
	for _, extent := range reader.Extents() {
		worker := d.WorkerByID[extent.Worker]
		worker.Extents = append(worker.Extents, extent)
		d.EventCount += int64(extent.Events)
		d.HasDeviceWork = d.HasDeviceWork || extent.OnDevice
		span.From = min(span.From, extent.Start)
		span.To = max(span.To, min(extent.End, AllTime.To)+1)
	}
	if d.EventCount > 0 {
		d.Period = span.ClampTo(AllTime)
	}
	return d
}

// RecordingFailures returns the messages of the warnings about workers that were found but could not be recorded.
func (d *Dataset) RecordingFailures() (messages []string) {
	if d.Reader == nil {
		return nil
	}
	for _, warning := range d.Reader.Warnings() {
		if warning.ID == finding.WorkerNotRecorded {
			messages = append(messages, warning.Message)
		}
	}
	return messages
}

// compareWorkers orders workers by host, role, replica and rank. Clients come last, and on each host the ranks come
// first.
func compareWorkers(a, b *Worker) int {
	return cmp.Or(
		falseFirst(a.Role == trace.ClientRole, b.Role == trace.ClientRole),
		CompareNames(a.Host, b.Host),
		falseFirst(!a.RunsModel(), !b.RunsModel()),
		cmp.Compare(a.Role, b.Role),
		CompareNames(a.Replica, b.Replica),
		cmp.Compare(a.Rank.Or(-1), b.Rank.Or(-1)),
	)
}

// CompareNames orders names by length and then by text, which puts n9 before n10.
func CompareNames(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b)) }

// falseFirst compares two booleans for sorting.
func falseFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}

// Retain keeps the trace open until a matching call of Release.
func (d *Dataset) Retain() { d.references++ }

// Release ends one use of the dataset, and closes the trace after the last.
func (d *Dataset) Release() {
	d.references--
	if d.references == 0 && d.Reader != nil {
		_ = d.Reader.Close() // At worst a temporary directory stays until a later run.
	}
}

// HasWork reports whether there is anything to analyse: device work, or else the host's operators.
func (d *Dataset) HasWork() bool { return d.HasDeviceWork || d.IsHostOnly }

// StartAtDeviceWork moves the start of the dataset's period up to its first device work. In a live recording, all that
// is left of the time before that is the start of long requests. It must be called before any job reads the dataset.
func (d *Dataset) StartAtDeviceWork() {
	if !d.HasDeviceWork {
		return
	}
	d.From = d.To - 1
	for _, worker := range d.Workers {
		for _, extent := range worker.Extents {
			if extent.OnDevice {
				d.From = min(d.From, extent.Start)
			}
		}
	}
}

// Excerpt returns a reader of the events in a period, together with what is needed to analyse them.
func (d *Dataset) Excerpt(ctx context.Context, p Period) (*trace.Reader, error) {
	if p == d.Period {
		return d.Reader, nil
	}
	return inspect.Excerpt(ctx, d.Reader, p.From, p.To)
}

// EventLimit is how many events an analysis may read, in total and from any one worker.
type EventLimit struct{ Total, PerWorker int64 }

// exceedsLimit reports whether a period holds more events than the limit, as estimated from the trace's index.
func (d *Dataset) exceedsLimit(p Period, limit EventLimit) bool {
	var total int64
	for _, worker := range d.Workers {
		var events float64
		for _, extent := range worker.Extents {
			overlap := max(min(extent.End+1, p.To)-max(extent.Start, p.From), 0)
			events += float64(extent.Events) * float64(overlap) / float64(extent.End+1-extent.Start)
		}
		if int64(events) > limit.PerWorker {
			return true
		}
		total += int64(events)
	}
	return total > limit.Total
}

// ShrinkToLimit returns as much of a period as the limit allows, centred on a moment as far as possible.
func (d *Dataset) ShrinkToLimit(p Period, center int64, limit EventLimit) Period {
	part := p
	for part.Length() > 1 && d.exceedsLimit(part, limit) {
		length := part.Length() - max(part.Length()/5, 1)
		part.From = min(max(center-length/2, p.From), p.To-length)
		part.To = part.From + length
	}
	return part
}

// Grouping returns a function that names the group under which each worker is shown: its host, or else its role and
// replica. It returns nil if neither would give several groups with more than one rank in some of them.
func (d *Dataset) Grouping() func(*Worker) string {
	byHost := func(w *Worker) string { return cmp.Or(w.Host, "unknown host") }
	byReplica := func(w *Worker) string { return cmp.Or(ui.JoinWithDots(w.Role, w.Replica), "other") }
	for _, groupOf := range []func(*Worker) string{byHost, byReplica} {
		sizes := map[string]int{}
		for _, worker := range d.Workers {
			if worker.RunsModel() {
				sizes[groupOf(worker)]++
			}
		}
		if len(sizes) > 1 && slices.Max(slices.Collect(maps.Values(sizes))) > 1 {
			return groupOf
		}
	}
	return nil
}
