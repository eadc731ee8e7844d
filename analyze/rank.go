package analyze

import (
	"cmp"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/trace"
)

// Rank is one worker's figures. Kernel figures include collectives.
type Rank struct {
	Worker     int32          `json:"worker"`
	Label      string         `json:"label"` // names the worker in reports and flame graphs
	Host       *string        `json:"host"`
	PID        trace.Optional `json:"pid"`
	Role       *string        `json:"role"`
	Replica    *string        `json:"replica"`
	Rank       trace.Optional `json:"rank"`
	Ranks      map[string]int `json:"ranks"`
	Engine     *string        `json:"engine"`
	Device     trace.Optional `json:"device"`
	DeviceUUID *string        `json:"device_uuid"`
	DeviceType *string        `json:"device_type"`
	DeviceName *string        `json:"device_name"`
	File       *string        `json:"file"`
	Format     *string        `json:"format"`

	KernelCount           int64         `json:"kernel_count"`
	KernelNS              int64         `json:"kernel_ns"`
	MemcpyCount           int64         `json:"memcpy_count"`
	MemcpyNS              int64         `json:"memcpy_ns"`
	MemcpyBytes           int64         `json:"memcpy_bytes"`
	MemcpyUnsizedCount    int64         `json:"memcpy_unsized_count"`
	MemsetCount           int64         `json:"memset_count"`
	MemsetNS              int64         `json:"memset_ns"`
	CollectiveKernelCount int64         `json:"collective_kernel_count"`
	CollectiveNS          int64         `json:"collective_ns"`
	GPUSpanNS             int64         `json:"gpu_span_ns"`
	GPUBusyNS             int64         `json:"gpu_busy_ns"`
	TopKernels            []KernelTotal `json:"top_kernels"`
	Breakdown             Breakdown     `json:"breakdown"`
	Idle                  *IdleTime     `json:"idle"`
	StepCount             int           `json:"step_count"`
	Dropped               int64         `json:"dropped"`
	// HostWork is nil unless the trace has no device work.
	HostWork *HostWork `json:"host_work"`

	untimed bool // as trace.Worker.Untimed
}

// MarshalJSON writes null for the span, busy time and breakdown of a worker whose kernels have no times.
func (r Rank) MarshalJSON() ([]byte, error) {
	type fields Rank
	if !r.untimed {
		return plainJSON(fields(r))
	}
	return plainJSON(struct {
		fields
		GPUSpanNS any `json:"gpu_span_ns"`
		GPUBusyNS any `json:"gpu_busy_ns"`
		Breakdown any `json:"breakdown"`
	}{fields: fields(r)})
}

// KernelTotal sums the kernels of one full name.
type KernelTotal struct {
	Name    string `json:"name"`
	Count   int64  `json:"count"`
	TotalNS int64  `json:"total_ns"`
}

const topKernelsPerRank = 3

// tally gathers one worker's figures.
type tally struct {
	Rank
	kernels kernelTable
}

func newTally(w trace.Worker) *tally {
	return &tally{kernels: kernelTable{}, Rank: Rank{
		Worker:     w.ID,
		Host:       known(w.Host),
		PID:        w.PID,
		Role:       known(w.Role),
		Replica:    known(w.Replica),
		Rank:       w.Rank,
		Ranks:      w.Ranks,
		Engine:     known(w.Engine),
		DeviceUUID: known(w.DeviceUUID),
		Device:     w.Device,
		DeviceType: known(w.DeviceType),
		DeviceName: known(w.DeviceName),
		File: known(
			w.File,
		),
		Format:     known(w.Format),
		Dropped:    w.Dropped,
		TopKernels: []KernelTotal{},
		untimed:    w.Untimed,
	}}
}

func (t *tally) finish(timeline *timeline.Timeline) {
	if timeline.HostOnly {
		t.addOperators(timeline)
		return
	}
	t.Breakdown = breakdownOf(timeline)
	t.GPUBusyNS = t.Breakdown.ComputeNS + t.Breakdown.CollectiveNS + t.Breakdown.CopyNS
	t.GPUSpanNS = t.GPUBusyNS + t.Breakdown.IdleNS
	for _, k := range t.kernels.top(topKernelsPerRank) {
		t.TopKernels = append(t.TopKernels, k.KernelTotal)
	}
}

func (t *tally) add(batch *trace.Batch) {
	byID := make([]*Kernel, len(batch.Name.Values))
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
			if byID[id] == nil {
				byID[id] = t.kernels.row(batch.Name.Values[id])
			}
			byID[id].Count++
			byID[id].TotalNS += duration
			t.KernelCount++
			t.KernelNS += duration
			if kind == trace.Collective {
				byID[id].Collective = true
				t.CollectiveKernelCount++
				t.CollectiveNS += duration
			}
		}
	}
}

// kernelTable is keyed by full name.
type kernelTable map[string]*Kernel

func (table kernelTable) row(name string) *Kernel {
	if table[name] == nil {
		name = strings.Clone(name) // lets go of the segment's whole dictionary
		table[name] = &Kernel{KernelTotal: KernelTotal{Name: name}}
	}
	return table[name]
}

func (table kernelTable) top(limit int) []Kernel {
	rows := make([]Kernel, 0, len(table))
	for _, k := range table {
		rows = append(rows, *k)
	}
	slices.SortFunc(
		rows,
		func(a, b Kernel) int { return cmp.Or(cmp.Compare(b.TotalNS, a.TotalNS), cmp.Compare(a.Name, b.Name)) },
	)
	return rows[:min(max(limit, 0), len(rows))]
}

func known(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}
