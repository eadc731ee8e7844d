package counters

import (
	"cmp"
	"context"
	"math"
	"regexp"
	"slices"

	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/counter"
)

// maxPlausibleValue rejects samples that can only be garbage, and that would overflow sums.
const maxPlausibleValue = 1e30

// bytesBothWays is the measure of a rail whose traffic a worker reports itself, as railN_bytes.
const bytesBothWays counter.Measure = "bytes"

var selfReportedRail = regexp.MustCompile(`^(rail\d+)_bytes$`)

// source is the counters of one rail, GPU or engine, as one worker holds them.
type source struct {
	counter.Source
	worker trace.Worker
	series map[counter.Measure]series
	// selfReported is set if the worker gave the counters itself, through the recorder.
	selfReported bool
}

// sampleCount returns the number of samples in all the source's series.
func (s *source) sampleCount() (count int) {
	for _, samples := range s.series {
		count += len(samples)
	}
	return count
}

// withMostSamples chooses among copies of one source, which arise when several agents on a host sample it.
func withMostSamples(copies []*source) *source {
	return slices.MaxFunc(copies, func(a, b *source) int { return cmp.Compare(a.sampleCount(), b.sampleCount()) })
}

// seriesKey identifies the samples of one counter in a trace.
type seriesKey struct {
	worker           int32
	name, attributes string
}

// rawSeries is the samples of one counter, with what its name and attributes say about it.
type rawSeries struct {
	seriesKey
	counter.Series
	samples series
	// selfReported is set if the counter names no source, which means that its worker gave it.
	selfReported bool
}

// newRawSeries identifies a counter. A self-reported rail counts as built in, like the rails that an agent samples.
func newRawSeries(key seriesKey) *rawSeries {
	s := &rawSeries{seriesKey: key, Series: counter.Describe(key.name, key.attributes)}
	s.selfReported = s.Source.Rail+s.Source.GPU+s.Source.Engine+s.Source.Type == ""
	match := selfReportedRail.FindStringSubmatch(string(s.Measure))
	if s.selfReported && match != nil {
		s.Source.Rail = match[1]
		s.Measure = bytesBothWays
		s.BuiltIn = true
	}
	return s
}

// readSeries loads every counter of a trace that has a valid sample. No built-in counter can be negative.
func readSeries(ctx context.Context, reader *trace.Reader) ([]*rawSeries, error) {
	query := trace.Query{
		Kinds:   []trace.Kind{trace.Counter},
		Columns: trace.ColumnName | trace.ColumnAttributes | trace.ColumnValue,
	}
	var all []*rawSeries
	byKey := map[seriesKey]*rawSeries{}
	err := reader.Scan(ctx, query, func(batch *trace.Batch) error {
		for row, value := range batch.Value {
			key := seriesKey{batch.Worker[row], batch.Name.At(row), batch.Attributes.At(row)}
			s := byKey[key]
			if s == nil {
				s = newRawSeries(key)
				byKey[key] = s
				all = append(all, s)
			}
			if math.Abs(value) < maxPlausibleValue && (value >= 0 || !s.BuiltIn) {
				s.samples = append(s.samples, sample{batch.Start[row], value})
			}
		}
		return nil
	})
	return slices.DeleteFunc(all, func(s *rawSeries) bool { return len(s.samples) == 0 }), err
}

// groupBySource collects the built-in counters into their sources, sorted by host and then by name or index.
func groupBySource(all []*rawSeries, workers map[int32]trace.Worker) []*source {
	type sourceKey struct {
		worker            int32
		rail, gpu, engine string
		selfReported      bool
	}
	keyOf := func(s *rawSeries) sourceKey {
		return sourceKey{s.worker, s.Source.Rail, s.Source.GPU, s.Source.Engine, s.selfReported}
	}
	builtIn := slices.DeleteFunc(slices.Clone(all), func(s *rawSeries) bool { return !s.BuiltIn })
	sources := stats.Map(stats.GroupBy(builtIn, keyOf), func(group []*rawSeries) *source {
		first := group[0]
		s := &source{
			Source:       first.Source,
			worker:       workers[first.worker],
			series:       map[counter.Measure]series{},
			selfReported: first.selfReported,
		}
		for _, raw := range group {
			s.series[raw.Measure] = append(s.series[raw.Measure], raw.samples...)
		}
		for _, samples := range s.series {
			samples.sortByTime()
		}
		return s
	})
	slices.SortFunc(sources, func(a, b *source) int {
		return cmp.Or(
			compareNatural(a.worker.Host, b.worker.Host),
			compareNatural(a.Rail, b.Rail),
			cmp.Compare(a.Index.Or(0), b.Index.Or(0)),
			cmp.Compare(a.worker.ID, b.worker.ID),
			cmp.Compare(a.GPU+a.Engine, b.GPU+b.Engine),
		)
	})
	return sources
}

// compareNatural orders names by length first, which puts mlx5_2 before mlx5_10.
func compareNatural(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b)) }

// measurements are the figures that come from a trace's counters.
type measurements struct {
	fabrics []*fabric
	gpus    []*GPU
	engines []*Engine
	others  []OtherCounter
}

// measure reads a trace's counters, and computes the figures of each rail, GPU, engine and other counter.
func measure(ctx context.Context, reader *trace.Reader) (measurements, error) {
	all, err := readSeries(ctx, reader)
	if err != nil {
		return measurements{}, err
	}
	workers := map[int32]trace.Worker{}
	for _, w := range reader.Workers() {
		workers[w.ID] = w
	}
	var railSources, gpuSources, engineSources []*source
	for _, s := range groupBySource(all, workers) {
		switch {
		case s.Rail != "":
			railSources = append(railSources, s)
		case s.GPU != "":
			gpuSources = append(gpuSources, s)
		default:
			engineSources = append(engineSources, s)
		}
	}
	gpus := measureGPUs(gpuSources)
	return measurements{
		fabrics: measureFabrics(railSources, gpus),
		gpus:    gpus,
		engines: measureEngines(engineSources),
		others:  measureOtherCounters(all, workers),
	}, nil
}

// Missing returns the notes that say which counters a capture could not read, and why.
func Missing(reader *trace.Reader) []string {
	notes := []string{}
	for _, warning := range reader.Warnings() {
		if warning.ID == counter.MissingID {
			notes = append(notes, warning.Message)
		}
	}
	return notes
}
