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
)

const (
	mostPoints = 1 << 11
	mostSeries = 256
	// heldFor is how far outside a sheet samples are looked for, to know the values at its edges.
	heldFor = int64(10 * time.Second)
)

// Series is a counter's samples. Each value holds until the next.
type Series struct {
	Name   string
	Peak   float64
	points []point
	grain  int64
}

type point struct {
	at    int64
	value float64
}

// Rail returns the rail whose bytes the series counts, or "".
func (s *Series) Rail() string {
	name, isBytes := strings.CutSuffix(s.Name, "_bytes")
	if !isBytes || !strings.HasPrefix(name, "rail") {
		return ""
	}
	return strings.TrimPrefix(strings.TrimSuffix(strings.TrimSuffix(name, "_sent"), "_received"), "rail_")
}

// IsTotal reports whether it only accumulates, so that its growth is what tells.
func (s *Series) IsTotal() bool { return s.Rail() != "" || strings.HasSuffix(s.Name, "_total") }

func (s *Series) firstFrom(moment int64) int {
	return sort.Search(len(s.points), func(i int) bool { return s.points[i].at >= moment })
}

// Over returns a gauge's highest value in [from, to), or a total's growth in a second. It is NaN before the first sample.
func (s *Series) Over(from, to int64) float64 {
	first, end := s.firstFrom(from+1), s.firstFrom(to)
	if end == 0 {
		return math.NaN()
	}
	if s.IsTotal() {
		return (s.totalAt(to) - s.totalAt(from)) * 1e9 / float64(to-from)
	}
	return slices.MaxFunc(
		s.points[max(first-1, 0):end],
		func(a, b point) int { return cmp.Compare(a.value, b.value) },
	).value
}

// totalAt spreads growth evenly between samples.
func (s *Series) totalAt(moment int64) float64 {
	i := s.firstFrom(moment)
	if i == 0 || i == len(s.points) {
		return s.points[max(i-1, 0)].value
	}
	before, after := s.points[i-1], s.points[i]
	return before.value + (after.value-before.value)*float64(moment-before.at)/float64(after.at-before.at)
}

// Counter returns the series of that name, or nil.
func (s *Sheet) Counter(name string) *Series {
	if i := slices.IndexFunc(s.Counters, func(c *Series) bool { return c.Name == name }); i >= 0 {
		return s.Counters[i]
	}
	return nil
}

func (s *Sheet) loadCounters(ctx context.Context, reader *trace.Reader, worker int32) error {
	byName := map[string]*Series{}
	query := trace.Query{
		Workers: []int32{worker}, Kinds: []trace.Kind{trace.Counter}, Columns: trace.ColumnName | trace.ColumnValue,
		From: trace.Some(s.From - heldFor), To: trace.Some(s.To + heldFor),
	}
	err := reader.Scan(ctx, query, func(b *trace.Batch) error {
		for row, value := range b.Value {
			series := byName[b.Name.At(row)]
			if series == nil && len(byName) < mostSeries {
				series = &Series{Name: strings.Clone(b.Name.At(row))}
				byName[series.Name] = series
			}
			if series != nil && !math.IsNaN(value) && !math.IsInf(value, 0) {
				series.add(point{b.Start[row], value}, s)
			}
		}
		return nil
	})
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		byName[name].thin(s)
		byName[name].undoResets()
		s.Counters, s.Grain = append(s.Counters, byName[name]), max(s.Grain, byName[name].grain)
	}
	return err
}

func (s *Series) add(p point, sheet *Sheet) {
	s.points, s.Peak = append(s.points, p), max(s.Peak, p.value)
	if len(s.points) == 2*mostPoints {
		s.thin(sheet)
	}
}

// thin keeps one sample from either side of the sheet, and of those that lie close a gauge's highest or a total's last.
func (s *Series) thin(sheet *Sheet) {
	slices.SortStableFunc(s.points, func(a, b point) int { return cmp.Compare(a.at, b.at) })
	s.points = slices.Delete(
		s.points[:min(s.firstFrom(sheet.To)+1, len(s.points))],
		0,
		max(s.firstFrom(sheet.From)-1, 0),
	)
	for isTotal := s.IsTotal(); len(s.points) > mostPoints; {
		s.grain = max(s.grain+s.grain/2+1, (s.points[len(s.points)-2].at-s.points[1].at)/mostPoints)
		kept, began := s.points[:2], s.points[1].at // the first stays as it is, since a total grows from it
		for _, p := range s.points[2:] {
			switch last := &kept[len(kept)-1]; {
			case p.at-began >= s.grain:
				kept, began = append(kept, p), p.at
			case isTotal:
				*last = p
			default:
				last.value = max(last.value, p.value)
			}
		}
		s.points = kept
	}
}

func (s *Series) undoResets() {
	if !s.IsTotal() {
		return
	}
	var lost float64
	for i := 1; i < len(s.points); i++ {
		lost = max(lost, s.points[i-1].value-s.points[i].value)
		s.points[i].value += lost
	}
}
