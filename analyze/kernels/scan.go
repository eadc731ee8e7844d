package kernels

import (
	"context"

	"github.com/kernelight/kernelight/analyze/internal/hardware"
	"github.com/kernelight/kernelight/analyze/internal/origin"
	"github.com/kernelight/kernelight/analyze/internal/parallel"
	"github.com/kernelight/kernelight/analyze/internal/roofline"
	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

// kernelCall is one run of a kernel.
type kernelCall struct {
	*callSite
	shapedOperation
	duration int64
	// batch is that of the step which launched the kernel. All the calls of one step share the pointer.
	batch *roofline.Batch
	// inStep is set if the kernel was launched inside a step that the program marked.
	inStep bool
}

// traceScan reads the kernels of one trace and sums them into rows.
type traceScan struct {
	reader *trace.Reader
	cache  *nameCache
	// devices is by worker. Workers on the same model of device share one pointer.
	devices map[int32]*hardware.Device
	// defaultBatch gives what a step does not say about its batch.
	defaultBatch roofline.Batch
	// onWindow, if set, sees each layer of a worker before its calls are counted, and may give them shapes.
	// It is called for several workers at once, but for one worker's layers in order.
	onWindow func(worker int32, window *layerWindow)

	rows *rowAggregator
}

// newTraceScan prepares a scan. If model is not nil, all workers get its peaks.
func newTraceScan(reader *trace.Reader, cache *nameCache, model *hardware.Model) *traceScan {
	scan := &traceScan{reader: reader, cache: cache, devices: map[int32]*hardware.Device{}, rows: newRowAggregator()}
	distinct := map[hardware.Device]*hardware.Device{}
	for _, worker := range reader.Workers() {
		device := hardware.DeviceOf(worker, model)
		if distinct[device] == nil {
			distinct[device] = &device
		}
		scan.devices[worker.ID] = distinct[device]
	}
	return scan
}

// run reads the trace's processes in parallel, but adds them to the rows in the trace's order. The order decides
// how sums of floats are rounded and which shapes get rows of their own, so it must not depend on scheduling.
func (s *traceScan) run(ctx context.Context) error {
	if err := s.reader.Verify(ctx); err != nil {
		return err
	}
	var processes []*processScan
	previousAdded := make(chan struct{})
	close(previousAdded)
	for _, workers := range stats.GroupBy(s.reader.Workers(), timeline.HostWorker) {
		process := &processScan{
			traceScan: s, workers: workers, previousAdded: previousAdded, added: make(chan struct{}),
		}
		processes = append(processes, process)
		previousAdded = process.added
	}
	// parallel.Map starts its items in order, so the process that another one waits for is always running.
	_, err := parallel.Map(ctx, processes, func(ctx context.Context, process *processScan) (any, error) {
		return nil, process.readAndAdd(ctx)
	})
	return err
}

// processScan is one process of a traceScan, with its turn to be added to the rows.
type processScan struct {
	*traceScan
	workers []trace.Worker
	// previousAdded is closed when the process before this one is in the rows, and added when this one is.
	previousAdded, added chan struct{}
}

// readAndAdd reads the process's kernels, waits for its turn, and adds them to the trace's rows.
func (p *processScan) readAndAdd(ctx context.Context) error {
	sites, err := p.readCallSites(ctx, p.workers)
	if err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-p.previousAdded:
	}
	for _, site := range sites {
		for _, totals := range site.totals {
			p.rows.add(site, totals)
		}
	}
	close(p.added)
	return nil
}

// callSiteKey identifies a callSite within one process.
type callSiteKey struct {
	worker                   int32
	kernel, launch, operator origin.Label
	isCollective             bool
}

// callCounter counts each kernel of one process at its call site.
type callCounter struct {
	*traceScan
	tree       *origin.Tree
	sitesByKey map[callSiteKey]*callSite
	// sites is in the order in which the sites were first seen.
	sites []*callSite
	// windows is by worker. It is empty unless the scan has an onWindow.
	windows map[int32]*layerWindow

	// steps are the steps that launched the latest kernel, and batch is their batch.
	steps [2]origin.Label
	batch *roofline.Batch
}

// readCallSites reads the kernels of one process's workers, and returns their call sites with their totals.
func (s *traceScan) readCallSites(ctx context.Context, workers []trace.Worker) ([]*callSite, error) {
	counter := &callCounter{
		traceScan:  s,
		tree:       origin.NewTree(),
		sitesByKey: map[callSiteKey]*callSite{},
		windows:    map[int32]*layerWindow{},
		batch:      &s.defaultBatch,
	}
	var ids []int32
	for _, worker := range workers {
		ids = append(ids, worker.ID)
		if s.onWindow != nil && !worker.Untimed {
			counter.windows[worker.ID] = &layerWindow{onComplete: func(w *layerWindow) { s.onWindow(worker.ID, w) }}
		}
	}
	inTimeOrder := len(counter.windows) > 0
	operatorCalls, err := origin.ScanKernels(ctx, s.reader, ids, counter.tree, inTimeOrder, counter.count)
	if err != nil {
		return nil, err
	}
	for _, window := range counter.windows {
		window.flush()
	}
	operatorOf := func(site *callSite) origin.Label { return site.operatorLabel }
	for _, sites := range stats.GroupBy(counter.sites, operatorOf) {
		attributeCostOnce(sites, operatorCalls[sites[0].operatorLabel])
	}
	return counter.sites, nil
}

// count adds one run of a kernel to its call site, or to its worker's window if it may yet get shapes there.
func (c *callCounter) count(kernel origin.Kernel) {
	site := c.siteOf(kernel)
	inStep := kernel.Steps[0] != 0
	call := kernelCall{callSite: site, duration: kernel.Duration, inStep: inStep, batch: &c.defaultBatch}
	// An engine prepares the next step's inputs on another stream in the middle of this step.
	// Those kernels must not be taken for the end of the step.
	preparesInput := !inStep && (site.Family == kernelclass.Elementwise || site.Family == kernelclass.Copy)
	if !preparesInput {
		call.batch = c.batchOf(kernel.Steps)
	}
	if site.recordedOperation != nil {
		call.shapedOperation = shapedOperation{operation: site.recordedOperation, source: FromOperator}
	}
	if window := c.windows[kernel.Worker]; window != nil {
		window.add(call)
	} else {
		site.addCall(&call)
	}
}

// siteOf returns a kernel's call site, and creates it if this is its first call.
func (c *callCounter) siteOf(kernel origin.Kernel) *callSite {
	key := callSiteKey{kernel.Worker, kernel.Label, kernel.Launch, kernel.Operator, kernel.Kind == trace.Collective}
	site := c.sitesByKey[key]
	if site == nil {
		site = newCallSite(c.cache, c.tree, kernel)
		site.device = c.devices[kernel.Worker]
		c.sitesByKey[key] = site
		c.sites = append(c.sites, site)
	}
	return site
}

// batchOf returns the batch of the steps that launched a kernel. It returns a new pointer whenever the steps change.
func (c *callCounter) batchOf(steps [2]origin.Label) *roofline.Batch {
	if steps != c.steps {
		inner := roofline.ParseBatch(c.tree.Label(steps[0]))
		outer := roofline.ParseBatch(c.tree.Label(steps[1]))
		c.steps = steps
		c.batch = new(inner.Or(outer).Or(c.defaultBatch))
	}
	return c.batch
}
