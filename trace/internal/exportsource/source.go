// Package exportsource gives the exporters of all formats their input: a trace with its steps and labels,
// a way to scan it worker by worker, and the columns of the tabular formats.
package exportsource

import (
	"cmp"
	"fmt"
	"math"

	"github.com/kernelight/kernelight/internal/redact"
	"github.com/kernelight/kernelight/trace"
)

// Source is a trace, and what an analysis has found in it. exporter.Source is its public, documented form.
type Source struct {
	Reader   *trace.Reader
	Name     string
	OriginNS trace.Optional
	Workers  map[int32]Worker
	StepOf   func(b *trace.Batch, row int) int
}

// Worker is what an analysis has found about one worker. exporter.Worker is its public form.
type Worker struct {
	Label    string
	ShiftNS  int64
	Steps    []Step
	CutSteps []trace.CutStep
}

// Step is one step of a worker. exporter.Step is its public form.
type Step struct {
	trace.StepSpan
	Omitted bool
}

// DeviceKinds are the kinds of event that keep a device busy.
var DeviceKinds = []trace.Kind{trace.Kernel, trace.Collective, trace.Memcpy, trace.Memset}

// AllKinds returns every kind of event that this version knows.
func AllKinds() (kinds []trace.Kind) {
	for kind := trace.Kernel; kind.String() != "unknown"; kind++ {
		kinds = append(kinds, kind)
	}
	return kinds
}

// Origin returns the time that offsets count from: OriginNS if it is set, and otherwise the start of the first event.
func (s *Source) Origin() int64 {
	first := int64(math.MaxInt64)
	for _, extent := range s.Reader.Extents() {
		first = min(first, extent.Start)
	}
	if first == math.MaxInt64 {
		first = 0
	}
	return s.OriginNS.Or(first)
}

// ExportedWorkers returns the trace's workers as an export may show them. It masks their arguments again,
// because a trace from an older release may have kept more of a command line.
func (s *Source) ExportedWorkers() []trace.Worker {
	workers := s.Reader.Workers()
	for i := range workers {
		workers[i].Arguments = redact.Arguments(workers[i].Arguments)
		if cuts := s.Workers[workers[i].ID].CutSteps; cuts != nil {
			workers[i].CutSteps = cuts
		}
	}
	return workers
}

// Label returns the name to show for a worker.
func (s *Source) Label(worker int32) string {
	return cmp.Or(s.Workers[worker].Label, fmt.Sprint("worker ", worker))
}

// StepIndex returns the index in its worker's Steps of the step that an event belongs to, or -1.
func (s *Source) StepIndex(b *trace.Batch, row int) int {
	if s.StepOf == nil {
		return -1
	}
	return s.StepOf(b, row)
}

// HostWorker returns the id of the worker that holds the host events of w's process.
// That is w itself, unless its process drives several devices.
func HostWorker(w trace.Worker) int32 { return int32(w.SharesProcessWith.Or(int64(w.ID))) }

// Memoize returns a function that remembers the results of a costly one. It forgets them all when their keys take
// too much memory. It is not safe for concurrent use.
func Memoize[T any](compute func(string) T) func(string) T {
	const maxBytes, bytesPerEntry = 8 << 20, 64
	results := map[string]T{}
	size := 0
	return func(text string) T {
		result, isKnown := results[text]
		if !isKnown {
			size += len(text) + bytesPerEntry
			if size > maxBytes {
				clear(results)
				size = 0
			}
			result = compute(text)
			results[text] = result
		}
		return result
	}
}
