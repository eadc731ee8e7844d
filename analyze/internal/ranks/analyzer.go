// Package ranks adds up each worker's kernels, copies and memsets, divides its time into compute, exposed
// communication, copies and idle time, and lists the kernels that take the most time.
package ranks

import (
	"context"

	"github.com/kernelight/kernelight/analyze/internal/analyzer"
	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/trace"
)

// topKernelsPerRank is how many kernels each rank lists in the JSON.
const topKernelsPerRank = 3

var noDeviceWork = finding.Register("no-device-work", "analyze",
	"The ranks use GPUs, but only their host operators were recorded.")

// Totals are one worker's figures. Kernel figures include collectives. docs/analyze.md defines the fields.
type Totals struct {
	KernelCount           int64 `json:"kernel_count"`
	KernelNS              int64 `json:"kernel_ns"`
	MemcpyCount           int64 `json:"memcpy_count"`
	MemcpyNS              int64 `json:"memcpy_ns"`
	MemcpyBytes           int64 `json:"memcpy_bytes"`
	MemcpyUnsizedCount    int64 `json:"memcpy_unsized_count"`
	MemsetCount           int64 `json:"memset_count"`
	MemsetNS              int64 `json:"memset_ns"`
	CollectiveKernelCount int64 `json:"collective_kernel_count"`
	CollectiveNS          int64 `json:"collective_ns"`

	// These three are null for a worker whose kernels have no start times.
	GPUSpanNS trace.Optional `json:"gpu_span_ns"`
	GPUBusyNS trace.Optional `json:"gpu_busy_ns"`
	Breakdown *Breakdown     `json:"breakdown"`

	TopKernels []KernelTotal `json:"top_kernels"`
	Dropped    int64         `json:"dropped"`
	// HostWork is nil unless the trace has no device work.
	HostWork *HostWork `json:"host_work"`

	kernels kernelTable
}

// HostWork is one worker's operators, in a trace that has no device work.
// Their times are self times, and include collectives.
type HostWork struct {
	OperatorCount   int64 `json:"operator_count"`
	OperatorNS      int64 `json:"operator_ns"`
	CollectiveCount int64 `json:"collective_count"`
	CollectiveNS    int64 `json:"collective_ns"`
	SpanNS          int64 `json:"span_ns"`
	// Breakdown counts as idle all time outside operators: in Python, waiting, or off the CPU.
	Breakdown    Breakdown     `json:"breakdown"`
	TopOperators []KernelTotal `json:"top_operators"`
}

// Figures are the totals over all workers.
type Figures struct {
	// DeviceNS is the summed duration of all device work, which is also a flame graph's total.
	DeviceNS int64 `json:"device_ns"`
	Dropped  int64 `json:"dropped"`
	// HostOnly is set for a trace with no device work. Its host operators are then analyzed in place of kernels.
	HostOnly bool `json:"host_only"`
}

// Analyzer computes each worker's Totals.
type Analyzer struct {
	run    *analyzer.Run
	totals []Totals
	sums   Figures
}

// NewAnalyzer returns the analyzer of per-worker totals. It depends on no other.
func NewAnalyzer(run *analyzer.Run) analyzer.Analyzer {
	a := &Analyzer{run: run}
	for _, w := range run.Workers {
		a.totals = append(a.totals, Totals{Dropped: w.Dropped, TopKernels: []KernelTotal{}, kernels: kernelTable{}})
	}
	return a
}

// Totals returns a worker's figures.
func (a *Analyzer) Totals(w *analyzer.Worker) *Totals { return &a.totals[w.Index] }

// Sums returns the totals over all workers.
func (a *Analyzer) Sums() Figures { return a.sums }

// ReadBatch counts a batch of device events.
func (a *Analyzer) ReadBatch(w *analyzer.Worker, batch *trace.Batch) {
	t := a.Totals(w)
	kernelsByNameID := make([]*Kernel, len(batch.Name.Values))
	for row, kind := range batch.Kind {
		duration := batch.Duration[row]
		switch kind {
		case trace.Memcpy:
			t.MemcpyCount++
			t.MemcpyNS += duration
			t.MemcpyBytes += batch.Bytes[row].Or(0)
			if !batch.Bytes[row].Known() {
				t.MemcpyUnsizedCount++
			}
		case trace.Memset:
			t.MemsetCount++
			t.MemsetNS += duration
		default:
			id := batch.Name.IDs[row]
			if kernelsByNameID[id] == nil {
				kernelsByNameID[id] = t.kernels.entry(batch.Name.Values[id])
			}
			kernel := kernelsByNameID[id]
			kernel.Count++
			kernel.TotalNS += duration
			t.KernelCount++
			t.KernelNS += duration
			if kind == trace.Collective {
				kernel.Collective = true
				t.CollectiveKernelCount++
				t.CollectiveNS += duration
			}
		}
	}
}

// ReadWorker divides up a worker's time, and picks its top kernels.
func (a *Analyzer) ReadWorker(pass *analyzer.Pass) {
	totals := a.Totals(pass.Worker)
	var onDevice Breakdown
	if pass.Timeline.HostOnly {
		totals.addHostOperators(pass.Timeline)
	} else {
		onDevice = breakdownOf(pass.Timeline)
		totals.TopKernels = totals.kernels.topTotals(topKernelsPerRank)
	}
	if pass.Worker.Untimed {
		return
	}
	busyNS := onDevice.ComputeNS + onDevice.CollectiveNS + onDevice.CopyNS
	totals.Breakdown = &onDevice
	totals.GPUBusyNS = trace.Some(busyNS)
	totals.GPUSpanNS = trace.Some(busyNS + onDevice.IdleNS)
}

// addHostOperators sets HostWork from a timeline of host operators, unless the timeline is empty.
func (t *Totals) addHostOperators(operators *timeline.Timeline) {
	if len(operators.Events) == 0 {
		return
	}
	selfNS := make([]int64, len(operators.Names))
	for i := range operators.Events {
		selfNS[operators.Events[i].Name] += operators.Events[i].Duration()
	}
	first, last := operators.Span()
	host := &HostWork{SpanNS: last - first, Breakdown: breakdownOf(operators)}
	for id, name := range operators.Names {
		operator := t.kernels.entry(name.Text)
		operator.Count = operators.OperatorCalls[id]
		operator.TotalNS = selfNS[id]
		operator.Collective = name.Kind == trace.Collective
		host.OperatorCount += operator.Count
		host.OperatorNS += operator.TotalNS
		if operator.Collective {
			host.CollectiveCount += operator.Count
			host.CollectiveNS += operator.TotalNS
		}
	}
	host.TopOperators = t.kernels.topTotals(topKernelsPerRank)
	t.HostWork = host
}

// Analyze adds up the workers' totals.
func (a *Analyzer) Analyze(context.Context) error {
	a.sums.HostOnly = a.run.HostOnly()
	for _, t := range a.totals {
		a.sums.DeviceNS += t.KernelNS + t.MemcpyNS + t.MemsetNS
		a.sums.Dropped += t.Dropped
	}
	return nil
}

// Figures returns the totals over all workers.
func (a *Analyzer) Figures() any { return a.sums }

// WorkerFigures returns a worker's Totals.
func (a *Analyzer) WorkerFigures(w *analyzer.Worker) any { return a.Totals(w) }

// Findings warns if a GPU worker has only host operators, so that nobody takes its launches for its work.
func (a *Analyzer) Findings() []finding.Finding {
	for _, w := range a.run.Workers {
		if a.Totals(w).HostWork == nil || w.DeviceType != "gpu" {
			continue
		}
		return []finding.Finding{{
			ID:       noDeviceWork,
			Severity: finding.Warning,
			Summary: "These ranks use GPUs, but no kernel was recorded. " +
				"The figures are the host's, which only launches the work.",
			Evidence: []finding.Evidence{analyzer.WorkerEvidence(w.ID, w.Label+" has operators and no kernels.")},
			Advice: "Record with the profiler's GPU activity on. " +
				"If it was on, another tool held CUPTI, and the process must be restarted.",
		}}
	}
	return nil
}
