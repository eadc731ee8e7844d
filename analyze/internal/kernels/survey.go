package kernels

import (
	"context"
	"maps"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/hardware"
	"github.com/kernelight/kernelight/analyze/internal/origin"
	"github.com/kernelight/kernelight/analyze/internal/parallel"
	"github.com/kernelight/kernelight/analyze/internal/roofline"
	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/trace"
)

// call is one run of a kernel.
type call struct {
	*site
	sized
	duration int64
	load     *roofline.Load // of its step
	inStep   bool
}

// survey reads the kernels of one trace.
type survey struct {
	*catalogue
	reader  *trace.Reader
	devices map[int32]*hardware.Device // by worker; workers on the same model share one
	assumed roofline.Load
	// inspector, if set, returns what sees each of a worker's layers before its calls are counted.
	inspector func(trace.Worker) func(*window)
	table     table
}

func newSurvey(reader *trace.Reader, c *catalogue, model *hardware.Model) *survey {
	s := &survey{
		catalogue: c,
		reader:    reader,
		devices:   map[int32]*hardware.Device{},
		table:     table{rows: map[rowKey]*tally{}},
	}
	distinct := map[hardware.Device]*hardware.Device{}
	for _, worker := range reader.Workers() {
		device := hardware.Of(worker, model)
		if distinct[device] == nil {
			distinct[device] = &device
		}
		s.devices[worker.ID] = distinct[device]
	}
	return s
}

func (s *survey) run(ctx context.Context) error {
	if err := s.reader.Verify(ctx); err != nil {
		return err
	}
	processes := map[int64][]trace.Worker{}
	for _, worker := range s.reader.Workers() {
		host := worker.SharesProcessWith.Or(int64(worker.ID))
		processes[host] = append(processes[host], worker)
	}
	_, err := parallel.Map(
		ctx,
		slices.Collect(maps.Values(processes)),
		func(ctx context.Context, workers []trace.Worker) (any, error) {
			return nil, s.readProcess(ctx, workers)
		},
	)
	return err
}

type siteKey struct {
	worker                   int32
	kernel, launch, operator origin.Label
	collective               bool
}

// process is the state of reading one process.
type process struct {
	*survey
	tree    *origin.Tree
	sites   map[siteKey]*site
	windows map[int32]*window // by worker

	steps [2]origin.Label // of the latest kernel
	load  *roofline.Load
}

func (s *survey) readProcess(ctx context.Context, workers []trace.Worker) error {
	p := &process{
		survey:  s,
		tree:    origin.NewTree(),
		sites:   map[siteKey]*site{},
		windows: map[int32]*window{},
		load:    &s.assumed,
	}
	var ids []int32
	for _, worker := range workers {
		ids = append(ids, worker.ID)
		if s.inspector != nil && !worker.Untimed {
			p.windows[worker.ID] = &window{inspect: s.inspector(worker)}
		}
	}
	calls, err := origin.Kernels(ctx, s.reader, ids, p.tree, len(p.windows) > 0, p.visit)
	for _, w := range p.windows {
		w.flush()
	}
	p.finish(calls)
	return err
}

func (p *process) text(label origin.Label) text {
	name, attributes := p.tree.Label(label)
	return text{name, attributes}
}

func (p *process) visit(k origin.Kernel) {
	key := siteKey{k.Worker, k.Label, k.Launch, k.Operator, k.Kind == trace.Collective}
	s := p.sites[key]
	if s == nil {
		s = p.newSite(p.devices[k.Worker], k.Kind, p.text(k.Label), p.text(k.Launch), p.text(k.Operator))
		p.sites[key] = s
	}
	// The next step's inputs are prepared on another stream, in the middle of this one.
	aside := k.Steps[0] == 0 && (s.Family == kernelclass.Elementwise || s.Family == kernelclass.Copy)
	if k.Steps != p.steps && !aside {
		p.steps = k.Steps
		p.load = new(
			roofline.LoadOf(p.tree.Label(k.Steps[0])).Or(roofline.LoadOf(p.tree.Label(k.Steps[1]))).Or(p.assumed),
		)
	}
	c := call{site: s, duration: k.Duration, load: p.load, inStep: k.Steps[0] != 0}
	if aside {
		c.load = &p.assumed
	}
	if s.own != nil {
		c.sized = sized{operation: s.own, source: fromOperator}
	}
	if w := p.windows[k.Worker]; w != nil {
		w.add(c)
	} else {
		s.count(&c)
	}
}

func (p *process) finish(calls map[origin.Label]int64) {
	byOperator := map[origin.Label][]*tally{}
	for key, s := range p.sites {
		for _, t := range s.tallies {
			if t.source == fromOperator {
				byOperator[key.operator] = append(byOperator[key.operator], t)
			}
		}
	}
	for operator, tallies := range byOperator {
		countOnce(tallies, calls[operator])
	}
	for _, s := range p.sites {
		for _, t := range s.tallies {
			p.table.add(s, t)
		}
	}
}
