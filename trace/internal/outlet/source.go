// Package outlet is what the exporters of all formats share.
package outlet

import (
	"cmp"
	"fmt"
	"math"

	"github.com/kernelight/kernelight/internal/redact"
	"github.com/kernelight/kernelight/trace"
)

// Source is a trace, and what an analysis has found in it. Only Reader is needed.
type Source struct {
	Reader *trace.Reader
	Name   string
	// OriginNS is what offsets count from: the first event of the whole trace, of which Reader may be a part.
	OriginNS trace.Optional
	Workers  map[int32]Worker
	// StepOf returns the place of an event's step among its worker's Steps, or -1.
	StepOf func(b *trace.Batch, row int) int
	// FamilyOf sorts device work.
	FamilyOf func(kind trace.Kind, name string) string
}

// Worker is what has been found of one.
type Worker struct {
	Label string
	// ShiftNS, added to its times, aligns them with its peers'.
	ShiftNS int64
	Steps   []Step
	// CutSteps, if set, takes the place of the worker's own.
	CutSteps []trace.CutStep
}

// Step is one forward pass.
type Step struct {
	// StartNS and EndNS bound its device work.
	StartNS, EndNS int64
	// MarkNS is the start of its step event. An inferred step has none.
	MarkNS           trace.Optional
	Phase            string
	Requests, Tokens trace.Optional
	// Partial is set if the capture began or ended within it.
	Partial bool
	// Omitted is set if it lies outside the part that is exported.
	Omitted bool
}

// DeviceKinds are the kinds of event that keep a device busy.
var DeviceKinds = []trace.Kind{trace.Kernel, trace.Collective, trace.Memcpy, trace.Memset}

// Origin returns what a source's offsets count from.
func Origin(s Source) int64 {
	first := int64(math.MaxInt64)
	for _, extent := range s.Reader.Extents() {
		first = min(first, extent.Start)
	}
	if first == math.MaxInt64 {
		first = 0
	}
	return s.OriginNS.Or(first)
}

// Workers returns a source's workers as an export may show them. Older traces kept more of a command line.
func Workers(s Source) []trace.Worker {
	workers := s.Reader.Workers()
	for i := range workers {
		workers[i].Arguments = redact.Arguments(workers[i].Arguments)
		if cuts := s.Workers[workers[i].ID].CutSteps; cuts != nil {
			workers[i].CutSteps = cuts
		}
	}
	return workers
}

// Label names a worker.
func Label(s Source, worker int32) string {
	return cmp.Or(s.Workers[worker].Label, fmt.Sprint("worker ", worker))
}

// StepOf returns the place of an event's step, or -1.
func StepOf(s *Source, b *trace.Batch, row int) int {
	if s.StepOf == nil {
		return -1
	}
	return s.StepOf(b, row)
}

// Holder returns the worker that holds the host events of another's process.
func Holder(w trace.Worker) int32 { return int32(w.SharesProcessWith.Or(int64(w.ID))) }

// Cached remembers a costly function's results, in bounded memory.
func Cached[T any](compute func(string) T) func(string) T {
	const mostBytes, overhead = 8 << 20, 64
	results, size := map[string]T{}, 0
	return func(text string) T {
		result, known := results[text]
		if !known {
			size += len(text) + overhead
			if size > mostBytes {
				clear(results)
				size = 0
			}
			result = compute(text)
			results[text] = result
		}
		return result
	}
}
