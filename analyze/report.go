// Package analyze turns traces into figures, findings and flame graphs.
package analyze

import (
	"cmp"
	"context"
	"regexp"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/kernelname"
)

// Report is what `kernelight analyze` prints. docs/analyze.md defines its fields.
type Report struct {
	Ranks []Rank `json:"ranks"`
	// DeviceNS is the summed duration of all device work: a flame graph's total.
	DeviceNS   int64     `json:"device_ns"`
	TopKernels []Kernel  `json:"top_kernels"`
	Dropped    int64     `json:"dropped"`
	Findings   []Finding `json:"findings"`
}

// Kernel is one kernel's figures over all workers.
type Kernel struct {
	KernelTotal
	ShortName  string  `json:"short_name"`
	Collective bool    `json:"collective"`
	Share      float64 `json:"share"` // of all kernel time
}

// Options adjusts Summarize.
type Options struct {
	// TopKernels is how many kernels the report lists; 0 means 10.
	TopKernels int
	// Collectives marks more kernels as collectives than the trace does.
	Collectives []*regexp.Regexp
}

// Summarize reports on a whole trace.
func Summarize(ctx context.Context, reader *trace.Reader, options Options) (*Report, error) {
	if err := reader.Verify(ctx); err != nil {
		return nil, err
	}
	var classifier *kernelname.Classifier
	if len(options.Collectives) > 0 {
		classifier = kernelname.NewClassifier(options.Collectives...)
	}
	workers := slices.DeleteFunc(inReportOrder(reader.Workers()), func(w trace.Worker) bool {
		return w.Role == trace.ClientRole && w.DeviceType == "" && !w.Device.Known()
	})
	tallies, err := inParallel(ctx, workers, func(ctx context.Context, worker trace.Worker) (*tally, error) {
		return tallyWorker(ctx, reader, worker, classifier)
	})
	if err != nil {
		return nil, err
	}
	report := &Report{Ranks: []Rank{}, TopKernels: topKernels(tallies, cmp.Or(options.TopKernels, 10))}
	labels := workerLabels(workers)
	for _, t := range tallies {
		t.Label = labels[t.Worker]
		report.Ranks = append(report.Ranks, t.Rank)
		report.DeviceNS += t.KernelNS + t.MemcpyNS + t.MemsetNS
		report.Dropped += t.Dropped
	}
	report.Findings = Losses(reader)
	return report, nil
}

func inReportOrder(workers []trace.Worker) []trace.Worker {
	slices.SortStableFunc(workers, func(a, b trace.Worker) int {
		return cmp.Or(cmp.Compare(a.Role, b.Role), cmp.Compare(a.Replica, b.Replica), cmp.Compare(a.Rank.Or(-1), b.Rank.Or(-1)))
	})
	return workers
}

// inParallel maps items to results, a few at a time, which bounds memory too.
func inParallel[In, Out any](ctx context.Context, items []In, do func(context.Context, In) (Out, error)) ([]Out, error) {
	results := make([]Out, len(items))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(min(runtime.GOMAXPROCS(0), 8))
	for i, item := range items {
		group.Go(func() (err error) {
			results[i], err = do(ctx, item)
			return err
		})
	}
	return results, group.Wait()
}

func topKernels(tallies []*tally, limit int) []Kernel {
	all := kernelTable{}
	var totalNS int64
	for _, t := range tallies {
		totalNS += t.KernelNS
		for name, k := range t.kernels {
			sum := all.row(name)
			sum.Count += k.Count
			sum.TotalNS += k.TotalNS
			sum.Collective = sum.Collective || k.Collective
		}
	}
	top := all.top(limit)
	for i := range top {
		top[i].ShortName, top[i].Share = kernelname.Short(top[i].Name), share(top[i].TotalNS, totalNS)
	}
	return top
}

func share(part, whole int64) float64 {
	if whole == 0 {
		return 0
	}
	return float64(part) / float64(whole)
}
