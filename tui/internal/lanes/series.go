package lanes

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"sort"
	"strings"
	"time"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/counter"
)

const (
	// maxPoints bounds the samples of one series. It is several times the columns of a wide screen.
	maxPoints = 1 << 11
	// maxSeries bounds the counters of one worker.
	maxSeries = 256
	// edgeSampleMarginNS is how far outside a layout we look for samples, to know the values at its edges.
	edgeSampleMarginNS = int64(10 * time.Second)
)

// Series holds the samples of one counter. Each value lasts until the next sample.
type Series struct {
	Name string
	// Peak is the highest value of any sample.
	Peak float64
	// IsTotal is set if the counter only accumulates, so that its rate of growth is what matters.
	IsTotal bool
	unit    counter.Unit
	points  []point
	// resolution is the time within which samples have been merged, or 0.
	resolution int64
}

// unitsBySuffix gives the unit of a counter that declares none, by how its name ends.
var unitsBySuffix = []struct {
	suffix string
	unit   counter.Unit
}{
	{"_bytes_per_second", counter.BytesPerSecond},
	{"_bits_per_second", counter.BitsPerSecond},
	{"_bytes", counter.Bytes},
	{"_hertz", counter.Hertz},
	{"_watts", counter.Watts},
	{"_celsius", counter.Celsius},
	{"_usage", counter.Share},
	{"utilization", counter.Share},
	{"_activity", counter.Share},
}

// newSeries returns an empty series for any counter, with the unit and the kind that its attributes or name give.
func newSeries(name, attributes string) *Series {
	description := counter.Describe(name, attributes)
	s := &Series{Name: strings.Clone(name), unit: description.Unit}
	s.IsTotal = description.Kind == counter.Total || s.Rail() != ""
	for _, known := range unitsBySuffix {
		if s.unit == "" && strings.HasSuffix(name, known.suffix) {
			s.unit = known.unit
		}
	}
	return s
}

// CounterLabel shortens a counter's name for the timeline, where its unit is shown with its value.
func CounterLabel(name string) string {
	name = strings.TrimPrefix(name, "rail_")
	for _, known := range unitsBySuffix {
		if stem, found := strings.CutSuffix(name, known.suffix); found && known.unit != counter.Share {
			return stem
		}
	}
	return strings.TrimSuffix(name, "_total")
}

// IsShare reports whether the counter runs from 0 to 1.
func (s *Series) IsShare() bool { return s.unit == counter.Share && s.Peak <= 1 }

// Format writes a result of ValueIn with its unit.
func (s *Series) Format(value float64) string {
	unit := s.unit
	if unit == counter.Share && !s.IsShare() { // Its name suggests a share, but its values do not.
		unit = ""
	}
	if s.IsTotal {
		return unit.Format(value) + "/s"
	}
	return unit.Format(value)
}

// point is one sample of a counter: its time in nanoseconds, and its value.
type point struct {
	at    int64
	value float64
}

// Rail returns the name of the RDMA rail whose bytes the series counts, or "" if it counts something else.
func (s *Series) Rail() string {
	name, isBytes := strings.CutSuffix(s.Name, "_bytes")
	if !isBytes || !strings.HasPrefix(name, "rail") {
		return ""
	}
	return strings.TrimPrefix(strings.TrimSuffix(strings.TrimSuffix(name, "_sent"), "_received"), "rail_")
}

// indexAtOrAfter returns the index of the first sample at or after a moment.
func (s *Series) indexAtOrAfter(moment int64) int {
	return sort.Search(len(s.points), func(i int) bool { return s.points[i].at >= moment })
}

// ValueIn returns a gauge's highest value in [from, to), or a total's growth per second in that range.
// It returns NaN before the first sample.
func (s *Series) ValueIn(from, to int64) float64 {
	end := s.indexAtOrAfter(to)
	if end == 0 {
		return math.NaN()
	}
	if s.IsTotal {
		return (s.totalAt(to) - s.totalAt(from)) * 1e9 / float64(to-from)
	}
	first := max(s.indexAtOrAfter(from+1)-1, 0) // This is the sample that is in force at from.
	return slices.MaxFunc(s.points[first:end], func(a, b point) int { return cmp.Compare(a.value, b.value) }).value
}

// totalAt returns a total's value at a moment, interpolating between samples.
func (s *Series) totalAt(moment int64) float64 {
	i := s.indexAtOrAfter(moment)
	if i == 0 || i == len(s.points) {
		return s.points[max(i-1, 0)].value
	}
	before, after := s.points[i-1], s.points[i]
	return before.value + (after.value-before.value)*float64(moment-before.at)/float64(after.at-before.at)
}

// Counter returns the series with the given name, or nil.
func (l *Layout) Counter(name string) *Series {
	if i := slices.IndexFunc(l.Counters, func(s *Series) bool { return s.Name == name }); i >= 0 {
		return l.Counters[i]
	}
	return nil
}

// loadCounters reads a worker's counter samples in and around the layout's range into l.Counters.
func (l *Layout) loadCounters(ctx context.Context, reader *trace.Reader, worker int32) error {
	byName := map[string]*Series{}
	query := trace.Query{
		Workers: []int32{worker},
		Kinds:   []trace.Kind{trace.Counter},
		Columns: trace.ColumnName | trace.ColumnAttributes | trace.ColumnValue,
		From:    trace.Some(l.From - edgeSampleMarginNS),
		To:      trace.Some(l.To + edgeSampleMarginNS),
	}
	err := reader.Scan(ctx, query, func(b *trace.Batch) error {
		for row, value := range b.Value {
			series := byName[b.Name.At(row)]
			if series == nil && len(byName) < maxSeries {
				series = newSeries(b.Name.At(row), b.Attributes.At(row))
				byName[series.Name] = series
			}
			if series != nil && !math.IsNaN(value) && !math.IsInf(value, 0) {
				series.add(point{b.Start[row], value}, l)
			}
		}
		return nil
	})
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		series := byName[name]
		series.downsample(l)
		series.undoResets()
		l.Counters = append(l.Counters, series)
		l.Resolution = max(l.Resolution, series.resolution)
	}
	return err
}

// add appends a sample, and downsamples the series whenever it has grown to twice its limit.
func (s *Series) add(p point, layout *Layout) {
	s.points = append(s.points, p)
	s.Peak = max(s.Peak, p.value)
	if len(s.points) == 2*maxPoints {
		s.downsample(layout)
	}
}

// downsample sorts the samples, and reduces them to maxPoints. It keeps only one from either side of the layout's
// range. Of samples that lie close together, it keeps a gauge's highest or a total's last.
func (s *Series) downsample(layout *Layout) {
	slices.SortStableFunc(s.points, func(a, b point) int { return cmp.Compare(a.at, b.at) })
	first := max(s.indexAtOrAfter(layout.From)-1, 0)
	end := min(s.indexAtOrAfter(layout.To)+1, len(s.points))
	s.points = slices.Delete(s.points[:end], 0, first)
	for len(s.points) > maxPoints {
		innerLength := s.points[len(s.points)-2].at - s.points[1].at
		s.resolution = max(s.resolution+s.resolution/2+1, innerLength/maxPoints)
		kept := s.points[:2] // Nothing is merged into the first sample, because a total grows from it.
		groupStart := s.points[1].at
		for _, p := range s.points[2:] {
			switch last := &kept[len(kept)-1]; {
			case p.at-groupStart >= s.resolution:
				kept = append(kept, p)
				groupStart = p.at
			case s.IsTotal:
				*last = p
			default:
				last.value = max(last.value, p.value)
			}
		}
		s.points = kept
	}
}

// undoResets raises a total's samples after each reset of the counter, so that the total never falls.
func (s *Series) undoResets() {
	if !s.IsTotal {
		return
	}
	var lost float64
	for i := 1; i < len(s.points); i++ {
		lost = max(lost, s.points[i-1].value-s.points[i].value)
		s.points[i].value += lost
	}
}
