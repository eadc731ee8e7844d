package timeline

import (
	"cmp"
	"context"
	"encoding/json"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/trace"
)

// DeviceKinds are the kinds of event that keep a device busy.
var DeviceKinds = []trace.Kind{trace.Kernel, trace.Collective, trace.Memcpy, trace.Memset}

// Source reads timelines from a trace. It is safe for concurrent use.
type Source struct {
	Reader *trace.Reader
	// Classifier, if set, marks more kernels as collectives than the trace does.
	Classifier *kernelclass.Classifier

	dictionary nameCache
	spares     sync.Pool
	counting   sync.Once
	counts     map[int32]int
	checking   sync.Once
	hostOnly   bool
}

// Release lets a later Load reuse a timeline's memory.
func (s *Source) Release(t *Timeline) { s.spares.Put(t) }

func (s *Source) takeSpare() *Timeline {
	spare, _ := s.spares.Get().(*Timeline)
	return spare
}

// Load reads a worker's timeline. It shows each batch of device work to observe, if that is not nil.
func (s *Source) Load(ctx context.Context, worker trace.Worker, observe func(*trace.Batch)) (*Timeline, error) {
	t := &Timeline{Worker: worker, Labels: []Label{{}}, Streams: []trace.Optional{{}}}
	if spare := s.takeSpare(); spare != nil {
		t.Events, t.Exchanges, t.Calls = spare.Events[:0], spare.Exchanges[:0], spare.Calls[:0]
	}
	if expected := s.deviceEvents(
		worker.ID,
	); expected > cap(
		t.Events,
	) { // growing would copy it, and leave as much garbage
		t.Events = nil                                    // which may be collected to make room
		t.Events = make([]Event, 0, expected+expected/32) // with room for a peer, which has about as many
	}
	l := loader{
		Timeline:   t,
		dictionary: &s.dictionary,
		nameIDs:    map[nameKey]int32{},
		labelIDs:   map[Label]int32{{}: 0},
		streamIDs:  map[trace.Optional]uint16{{}: 0},
	}
	if s.HostOnly() {
		t.HostOnly = true
		return t, cmp.Or(l.loadOperators(ctx, s.Reader), t.loadHost(ctx, s.Reader))
	}
	query := trace.Query{
		Workers: []int32{worker.ID},
		Kinds:   DeviceKinds,
		Columns: trace.ColumnName | trace.ColumnBytes | trace.ColumnCorrelation | trace.ColumnThread | trace.ColumnStream |
			trace.ColumnSequence | trace.ColumnOperator | trace.ColumnAttributes,
	}
	err := s.Reader.Scan(ctx, query, func(batch *trace.Batch) error {
		if s.Classifier != nil {
			batch.MarkCollectives(s.Classifier.IsCollective)
		}
		if observe != nil {
			observe(batch)
		}
		l.add(batch)
		return nil
	})
	if err != nil {
		return nil, err
	}
	slices.SortFunc(t.Events, func(a, b Event) int {
		if a.Start != b.Start {
			return cmp.Compare(a.Start, b.Start)
		}
		return cmp.Or(cmp.Compare(a.End, b.End), cmp.Compare(a.Correlation.Or(0), b.Correlation.Or(0)))
	})
	if err := t.loadHost(ctx, s.Reader); err != nil {
		return nil, err
	}
	t.joinLaunches()
	t.findGraphs()
	return t, nil
}

// deviceEvents may overstate.
func (s *Source) deviceEvents(worker int32) int {
	s.counting.Do(func() {
		s.counts = map[int32]int{}
		for _, extent := range s.Reader.Extents() {
			if extent.OnDevice {
				s.counts[extent.Worker] += extent.Events
			}
		}
	})
	return s.counts[worker]
}

type loader struct {
	*Timeline
	dictionary *nameCache
	nameIDs    map[nameKey]int32
	labelIDs   map[Label]int32
	streamIDs  map[trace.Optional]uint16
}

// memo computes a value for each string of a column that is asked about.
func memo[T any](column *trace.Texts, compute func(string) T) func(row int) T {
	var values []T
	var known []bool
	return func(row int) T {
		if values == nil {
			values, known = make([]T, len(column.Values)), make([]bool, len(column.Values))
		}
		id := column.IDs[row]
		if !known[id] {
			values[id], known[id] = compute(column.Values[id]), true
		}
		return values[id]
	}
}

func (l *loader) add(b *trace.Batch) {
	var nameOf [trace.Memset + 1]func(row int) int32
	for _, kind := range DeviceKinds {
		nameOf[kind] = memo(&b.Name, func(text string) int32 { return l.name(nameKey{kind, kernelclass.TrimCallNumbers(text)}) })
	}
	inGraph := memo(&b.Attributes, func(text string) bool { return strings.Contains(text, `"graph":`) })
	blocks := memo(&b.Attributes, firstOfGrid)
	labelOf := memo(&b.Attributes, l.label)
	if len(l.Events)+b.Len() > cap(l.Events) { // append's own growth would copy a long timeline many times
		l.Events = slices.Grow(l.Events, max(b.Len(), len(l.Events)/2))
	}
	var stream uint16
	for row, kind := range b.Kind {
		if b.Stream[row] != l.Streams[stream] {
			stream = l.stream(b.Stream[row])
		}
		e := Event{
			Start:       b.Start[row],
			End:         b.Start[row] + b.Duration[row],
			Correlation: b.Correlation[row],
			Operator:    b.Operator[row],
			Name:        nameOf[kind](row),
			Launch:      None,
			Exchange:    None,
			Step:        None,
			Blocks:      blocks(row),
			Stream:      stream,
			InGraph:     inGraph(row),
			OnThread:    b.Thread[row].Known(),
		}
		if kind == trace.Collective {
			e.Exchange = int32(len(l.Exchanges))
			l.Exchanges = append(l.Exchanges, Exchange{b.Bytes[row], b.Sequence[row], b.Stream[row], labelOf(row)})
		}
		l.Events = append(l.Events, e)
	}
}

// stream numbers as many as fit an Event's spare bytes, and takes any more as unknown.
func (l *loader) stream(stream trace.Optional) uint16 {
	id, ok := l.streamIDs[stream]
	if !ok && len(l.Streams) <= math.MaxUint16 {
		id, l.Streams = uint16(len(l.Streams)), append(l.Streams, stream)
		l.streamIDs[stream] = id
	}
	return id
}

func firstOfGrid(attributes string) int32 {
	_, grid, _ := strings.Cut(attributes, `"grid":[`)
	first, _, _ := strings.Cut(grid, ",")
	blocks, _ := strconv.ParseInt(first, 10, 32) // 0 if there is none
	return int32(blocks)
}

func (l *loader) name(key nameKey) int32 {
	id, ok := l.nameIDs[key]
	if !ok {
		name := l.dictionary.classify(key)
		id, l.Names = int32(len(l.Names)), append(l.Names, name)
		l.nameIDs[nameKey{key.kind, name.Text}] = id
	}
	return id
}

func (l *loader) label(attributes string) int32 {
	var fields struct {
		Operation string          `json:"collective"`
		Group     json.RawMessage `json:"group"`
		Members   json.RawMessage `json:"group_ranks"`
		Size      int             `json:"group_size"`
	}
	_ = json.Unmarshal([]byte(attributes), &fields) // what is absent or of another type stays unknown
	label := Label{
		strings.ToLower(fields.Operation),
		strings.Trim(string(fields.Group), `"`),
		string(fields.Members),
		fields.Size,
	}
	id, ok := l.labelIDs[label]
	if !ok {
		id, l.Labels = int32(len(l.Labels)), append(l.Labels, label)
		l.labelIDs[label] = id
	}
	return id
}

// findGraphs marks what a graph ran. Without its launch, a graph shows as many kernels with one correlation.
func (t *Timeline) findGraphs() {
	const leastKernels = 4
	for first := 0; first < len(t.Events); {
		e, end := &t.Events[first], first+1
		for end < len(t.Events) && e.Correlation.Known() && t.Events[end].Correlation == e.Correlation {
			end++
		}
		if e.Launch == None && end-first >= leastKernels || e.Launch != None && t.Calls[e.Launch].Kind == GraphCall {
			for i := first; i < end; i++ {
				t.Events[i].InGraph = true
			}
		}
		first = end
	}
}

// Describe says what a kernel's name tells.
func (s *Source) Describe(kind trace.Kind, name string) Name {
	return s.dictionary.classify(nameKey{kind, kernelclass.TrimCallNumbers(name)})
}
