// Package counters makes figures of the counters that a capture samples: rails, GPUs and engines.
package counters

import (
	"cmp"
	"context"
	"math"
	"regexp"
	"slices"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/counter"
)

// Figures is all of them.
type Figures struct {
	Fabrics []*Fabric
	GPUs    []*GPU
	Engines []*Engine
}

// subject is one source's counters, as one worker holds them.
type subject struct {
	counter.Source
	worker trace.Worker
	series map[counter.Measure]series
	// reported is set if a worker gave them itself, through the recorder.
	reported bool
}

func (s *subject) samples() (count int) {
	for _, one := range s.series {
		count += len(one)
	}
	return count
}

// bothWays is the measure of a rail that a worker reports as railN_bytes.
const bothWays counter.Measure = "bytes"

var (
	reportedRail   = regexp.MustCompile(`^(rail\d+)_bytes$`)
	engineMeasures = []counter.Measure{
		counter.KVUsage,
		counter.Running,
		counter.Queued,
		counter.Preemptions,
		counter.PromptTokens,
		counter.CachedTokens,
		counter.OutputTokens,
	}
)

// Read loads a trace's counters.
func Read(ctx context.Context, reader *trace.Reader) (Figures, error) {
	l := loader{
		workers:  map[int32]trace.Worker{},
		subjects: map[subjectKey]*subject{},
		columns:  map[columnKey]*column{},
	}
	for _, w := range reader.Workers() {
		l.workers[w.ID] = w
	}
	query := trace.Query{
		Kinds:   []trace.Kind{trace.Counter},
		Columns: trace.ColumnName | trace.ColumnAttributes | trace.ColumnValue,
	}
	if err := reader.Scan(ctx, query, l.add); err != nil {
		return Figures{}, err
	}
	for _, c := range l.columns {
		if c != nil && len(c.points) > 0 {
			c.subject.series[c.measure] = append(c.subject.series[c.measure], c.points...)
		}
	}
	var rails, gpus, engines []*subject
	for _, s := range l.inOrder() {
		for _, one := range s.series {
			one.sort()
		}
		switch {
		case len(s.series) == 0:
		case s.Rail != "":
			rails = append(rails, s)
		case s.GPU != "":
			gpus = append(gpus, s)
		default:
			engines = append(engines, s)
		}
	}
	f := Figures{GPUs: measureGPUs(gpus), Engines: measureEngines(engines)}
	f.Fabrics = measureFabrics(rails, f.GPUs)
	return f, nil
}

type loader struct {
	workers  map[int32]trace.Worker
	subjects map[subjectKey]*subject
	columns  map[columnKey]*column // nil for a counter that is none of ours
}

type subjectKey struct {
	worker            int32
	rail, gpu, engine string
	reported          bool
}

type columnKey struct {
	worker           int32
	name, attributes string
}

type column struct {
	subject *subject
	measure counter.Measure
	points  series
}

func (l *loader) add(batch *trace.Batch) error {
	for row, value := range batch.Value {
		key := columnKey{batch.Worker[row], batch.Name.At(row), batch.Attributes.At(row)}
		c, seen := l.columns[key]
		if !seen {
			c = l.newColumn(key)
			l.columns[key] = c
		}
		if c != nil && value >= 0 && !math.IsInf(value, 0) && value < 1e30 {
			c.points = append(c.points, point{batch.Start[row], value})
		}
	}
	return nil
}

func (l *loader) newColumn(key columnKey) *column {
	source, measure := counter.Parse(key.name, key.attributes)
	reported := source.Rail+source.GPU+source.Engine == ""
	if match := reportedRail.FindStringSubmatch(string(measure)); reported && match != nil {
		source.Rail, measure = match[1], bothWays
	} else if reported && !slices.Contains(engineMeasures, measure) {
		return nil
	}
	id := subjectKey{key.worker, source.Rail, source.GPU, source.Engine, reported}
	if l.subjects[id] == nil {
		l.subjects[id] = &subject{
			Source:   source,
			worker:   l.workers[key.worker],
			series:   map[counter.Measure]series{},
			reported: reported,
		}
	}
	return &column{subject: l.subjects[id], measure: measure}
}

func (l *loader) inOrder() (subjects []*subject) {
	for _, s := range l.subjects {
		subjects = append(subjects, s)
	}
	slices.SortFunc(subjects, func(a, b *subject) int {
		return cmp.Or(
			naturally(a.worker.Host, b.worker.Host),
			naturally(a.Rail, b.Rail),
			cmp.Compare(a.Index.Or(0), b.Index.Or(0)),
			cmp.Compare(a.worker.ID, b.worker.ID),
			cmp.Compare(a.GPU+a.Engine, b.GPU+b.Engine),
		)
	})
	return subjects
}

// naturally puts mlx5_2 before mlx5_10.
func naturally(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b)) }

// fullest chooses among the copies that several agents on one host have sampled.
func fullest(copies []*subject) *subject {
	return slices.MaxFunc(copies, func(a, b *subject) int { return cmp.Compare(a.samples(), b.samples()) })
}

func known(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

func count(figure *float64) trace.Optional {
	if figure == nil {
		return trace.Optional{}
	}
	return trace.Some(whole(*figure))
}
