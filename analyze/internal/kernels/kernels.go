// Package kernels reports on each kernel and shape: how long it took, how it
// fills the device, and whether data movement or arithmetic binds it.
package kernels

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"slices"
	"sync"

	"github.com/kernelight/kernelight/analyze/internal/hardware"
	"github.com/kernelight/kernelight/analyze/internal/roofline"
	"github.com/kernelight/kernelight/trace"
)

// Options adjusts Analyze. Its zero fields mean none.
type Options struct {
	Top  int
	Name *regexp.Regexp

	Device    *hardware.Model
	TFLOPS    hardware.Rates
	Bandwidth float64

	Eager                          *trace.Reader
	Model                          *roofline.Model
	TensorRanks, Tokens, SeqLength int
}

// Analyze reports on all kernels of a trace.
func Analyze(ctx context.Context, reader *trace.Reader, options Options) (*Report, error) {
	shared := &catalogue{}
	eager, err := learn(ctx, options.Eager, shared)
	if err != nil {
		return nil, err
	}
	s := newSurvey(reader, shared, options.Device)
	s.assumed.Cached = float64(options.SeqLength)
	workers := reader.Workers()
	ranksOf := func(worker trace.Worker) int { return cmp.Or(options.TensorRanks, tensorRanks(worker, workers)) }
	var lenders sync.Map // by worker
	if tokens := float64(options.Tokens); eager != nil || options.Model != nil {
		s.inspector = func(worker trace.Worker) func(*window) {
			var model *modelLender
			if options.Model != nil {
				model = newModelLender(roofline.Shard{Model: options.Model, Ranks: float64(ranksOf(worker))}, tokens)
				lenders.Store(worker.ID, model)
			}
			return func(w *window) {
				if eager != nil {
					eager.lend(w, tokens)
				}
				if model != nil {
					model.lend(w)
				}
			}
		}
	}
	if err := s.run(ctx); err != nil {
		return nil, err
	}
	report := newReport(&s.table, options)
	for _, worker := range workers {
		report.Dropped += worker.Dropped
		if model, lent := lenders.Load(worker.ID); lent {
			inPipeline := slices.ContainsFunc(workers, func(w trace.Worker) bool { return w.Ranks["pp"] > 0 })
			report.OtherDepth = cmp.Or(report.OtherDepth, model.(*modelLender).otherDepth(!inPipeline))
		}
		if ranks := ranksOf(
			worker,
		); options.Model != nil && worker.DeviceType != "" && !worker.Untimed &&
			!slices.Contains(report.tensorRanks, ranks) {
			report.tensorRanks = append(report.tensorRanks, ranks)
		}
	}
	return report, nil
}

func learn(ctx context.Context, reader *trace.Reader, shared *catalogue) (*eagerLender, error) {
	if reader == nil {
		return nil, nil
	}
	eager, s := newEagerLender(), newSurvey(reader, shared, nil)
	s.inspector = func(trace.Worker) func(*window) { return eager.learn }
	if err := s.run(ctx); err != nil {
		return nil, err
	}
	eager.conclude()
	if len(eager.sameLaunch)+len(eager.perToken) == 0 && eager.widest.N == 0 {
		return nil, errors.New(
			"the trace to borrow shapes from has no kernel with shapes; record it without graphs and with record_shapes=True",
		)
	}
	return eager, nil
}
