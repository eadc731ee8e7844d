package origin

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/internal/timeorder"
	"github.com/kernelight/kernelight/trace"
)

// Label is an event's name together with its attributes. 0 means no event.
type Label Name

// Label returns the texts that a label stands for.
func (t *Tree) Label(label Label) (name, attributes string) {
	attributes, name, _ = strings.Cut(t.Text(Name(label)), "\x00") // JSON holds no zero byte
	return name, attributes
}

// labeller returns a function that gives the label of each row of a batch.
func (t *Tree) labeller(b *trace.Batch) func(row int) Label {
	byIDs := map[[2]int32]Label{}
	return func(row int) Label {
		ids := [2]int32{b.Name.IDs[row], b.Attributes.IDs[row]}
		label, ok := byIDs[ids]
		if !ok {
			label = Label(t.name(b.Attributes.At(row) + "\x00" + kernelclass.TrimCallNumbers(b.Name.At(row))))
			byIDs[ids] = label
		}
		return label
	}
}

// Call is what the host said of a kernel as it launched it.
type Call struct {
	Launch   Label
	Operator Label    // the innermost that has attributes
	Steps    [2]Label // the innermost first; an engine can mark a step twice
}

// Kernel is one run of a kernel or a collective.
type Kernel struct {
	Call
	Start, Duration int64
	Label           Label
	Worker          int32
	Kind            trace.Kind
}

// numbered is a value that device work refers to by number.
type numbered[T any] struct {
	id    int64
	value T
}

type index[T any] struct {
	entries []numbered[T]
	next    int // where the last search ended, since kernels mostly run in the order of their numbers
}

func (x *index[T]) add(id trace.Optional, value T) {
	if id.Known() {
		x.entries = append(x.entries, numbered[T]{id.Or(0), value})
	}
}

func (x *index[T]) sort() {
	slices.SortStableFunc(x.entries, func(a, b numbered[T]) int { return cmp.Compare(a.id, b.id) })
}

func (x *index[T]) find(id trace.Optional) (value T) {
	if !id.Known() {
		return value
	}
	const nearby = 8
	from, to := max(x.next-1, 0), min(x.next+nearby, len(x.entries))
	if from >= to || x.entries[from].id >= id.Or(0) || x.entries[to-1].id < id.Or(0) {
		from, to = 0, len(x.entries)
	}
	i, found := slices.BinarySearchFunc(
		x.entries[from:to],
		id.Or(0),
		func(n numbered[T], wanted int64) int { return cmp.Compare(n.id, wanted) },
	)
	x.next = from + i
	if found {
		value = x.entries[x.next].value
	}
	return value
}

// callSweep is the sweep that kernels need: no Python frames, and only operators with shapes.
type callSweep struct {
	visit     func(Kernel)
	lanes     map[trace.Optional]*nest
	steps     nest
	launches  index[Call]
	operators index[Label]
	calls     map[Label]int64
}

var kernelKinds = []trace.Kind{trace.Kernel, trace.Collective}

const callColumns = trace.ColumnName | trace.ColumnAttributes | trace.ColumnThread | trace.ColumnCorrelation | trace.ColumnOperator

// Kernels visits each kernel of one process's workers, in order of time if
// asked, and returns how often each operator was called.
func Kernels(
	ctx context.Context,
	reader *trace.Reader,
	workers []int32,
	tree *Tree,
	inOrder bool,
	visit func(Kernel),
) (map[Label]int64, error) {
	s := &callSweep{visit: visit, lanes: map[trace.Optional]*nest{}, calls: map[Label]int64{}}
	if err := s.run(ctx, reader, workers, tree); err != nil {
		return nil, err
	}
	queue := timeorder.New(
		func(k Kernel) int64 { return k.Start },
		func(a, b Kernel) int { return cmp.Compare(a.Start, b.Start) },
		visit,
	)
	if inOrder {
		visit = queue.Add
	}
	err := reader.Scan(
		ctx,
		trace.Query{Workers: workers, Kinds: kernelKinds, Columns: callColumns},
		func(b *trace.Batch) error {
			queue.Advance(b.Horizon)
			label := tree.labeller(b)
			for row, thread := range b.Thread {
				if thread.Known() {
					continue
				}
				call := s.launches.find(b.Correlation[row])
				if call.Operator == 0 { // the launch is missing, or has another sort of thread id
					call.Operator = s.operators.find(b.Operator[row])
				}
				visit(Kernel{call, b.Start[row], b.Duration[row], label(row), b.Worker[row], b.Kind[row]})
			}
			return nil
		},
	)
	queue.Finish()
	return s.calls, err
}

func (s *callSweep) run(ctx context.Context, reader *trace.Reader, workers []int32, tree *Tree) error {
	queue := timeorder.New(func(e span) int64 { return e.start }, outerFirst, s.enter)
	query := trace.Query{
		Workers: workers,
		Kinds:   append([]trace.Kind{trace.Launch, trace.Operator, trace.Step}, kernelKinds...),
		Columns: callColumns,
	}
	var order int64
	err := reader.Scan(ctx, query, func(b *trace.Batch) error {
		queue.Advance(b.Horizon)
		label := tree.labeller(b)
		for row, kind := range b.Kind {
			if kind.OnDevice() && !b.Thread[row].Known() || kind == trace.Operator && b.Attributes.At(row) == "" {
				continue
			}
			order++
			queue.Add(span{
				start: b.Start[row], duration: b.Duration[row], thread: b.Thread[row], correlation: b.Correlation[row],
				operator: b.Operator[row], order: order, name: Name(label(row)), worker: b.Worker[row], kind: kind,
			})
		}
		return nil
	})
	queue.Finish()
	s.launches.sort()
	s.operators.sort()
	return err
}

func (s *callSweep) enter(e span) {
	operators := s.lanes[e.thread]
	if operators == nil {
		operators = &nest{}
		s.lanes[e.thread] = operators
	}
	switch e.kind {
	case trace.Step:
		s.steps.push(e, 0)
	case trace.Operator:
		operators.push(e, 0)
		s.calls[Label(e.name)]++
		s.operators.add(e.operator, Label(e.name))
	case trace.Launch:
		s.launches.add(e.correlation, s.callAt(e.start, operators, Label(e.name)))
	default: // it ran on the thread itself
		s.visit(Kernel{s.callAt(e.start, operators, 0), e.start, e.duration, Label(e.name), e.worker, e.kind})
	}
}

func (s *callSweep) callAt(now int64, operators *nest, launch Label) Call {
	steps := s.steps.at(now)
	return Call{launch, operators.at(now).label(0), [2]Label{steps.label(0), steps.label(1)}}
}

// label returns that of the span so many levels out from the innermost, or 0.
func (n nest) label(levels int) Label {
	if levels >= len(n) {
		return 0
	}
	return Label(n[len(n)-1-levels].name)
}
