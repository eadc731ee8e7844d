package compare

import (
	"context"
	"fmt"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/analyzer"
	"github.com/kernelight/kernelight/analyze/internal/layout"
	"github.com/kernelight/kernelight/analyze/internal/parallel"
	"github.com/kernelight/kernelight/analyze/internal/requests"
	"github.com/kernelight/kernelight/analyze/internal/steps"
	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/trace"
)

// Traces compares the steps of two traces. A difference of less than the share minChange counts as no change.
// It fails if either trace has no kernels, or if only one has device work.
func Traces(ctx context.Context, before, after *trace.Reader, minChange float64) (*Report, error) {
	profileBefore, profileAfter, err := readComparableProfiles(ctx, before, after)
	if err != nil {
		return nil, err
	}
	if timeline.IsHostOnly(before) != timeline.IsHostOnly(after) {
		hostOnly, other := "first", "second"
		if timeline.IsHostOnly(after) {
			hostOnly, other = other, hostOnly
		}
		return nil, fmt.Errorf("the %s trace has no kernels, only host operators, while the %s has kernels; "+
			"record both with the device's activity", hostOnly, other)
	}
	report := compareProfiles(profileBefore, profileAfter, minChange)
	report.Settings = changedSettings(layout.Ranks(before), layout.Ranks(after))
	findings := slices.Concat(lossFindings("before", before), lossFindings("after", after),
		missingRankFindings(before, after), report.changeFindings())
	report.Findings = append([]finding.Finding{}, findings...) // JSON must have a list, even if it is empty.
	return report, ctx.Err()
}

// stepFinder divides a worker's timeline into steps.
type stepFinder func(*timeline.Timeline) steps.List

// readComparableProfiles reads the profiles of both traces. If their steps were inferred at different scales,
// it infers them again without the long gaps, and uses those steps if they then agree.
func readComparableProfiles(ctx context.Context, before, after *trace.Reader) (a, b *profile, err error) {
	readBoth := func(findSteps stepFinder) (a, b *profile, err error) {
		a, err = readProfile(ctx, "first", before, findSteps)
		if err != nil {
			return nil, nil, err
		}
		b, err = readProfile(ctx, "second", after, findSteps)
		return a, b, err
	}
	a, b, err = readBoth(steps.Find)
	if err != nil || !inferredAtDifferentScales(a, b) {
		return a, b, err
	}
	retriedA, retriedB, err := readBoth(findStepsIgnoringLongGaps)
	if err != nil || inferredAtDifferentScales(retriedA, retriedB) {
		return a, b, err
	}
	return retriedA, retriedB, nil
}

// readProfile pools the steps of all the ranks in a trace. Its errors call the trace by the ordinal.
func readProfile(ctx context.Context, ordinal string, reader *trace.Reader, findSteps stepFinder) (*profile, error) {
	if err := analyzer.CheckTrace(ctx, reader); err != nil {
		return nil, err
	}
	recorded, err := requests.Read(ctx, reader)
	if err != nil {
		return nil, err
	}
	ranks := layout.Ranks(reader)
	serving := recorded.ActiveIntervalsByWorker(layout.EngineInstances(ranks), reader.Workers())
	timed := slices.DeleteFunc(slices.Clone(ranks), func(worker trace.Worker) bool { return worker.Untimed })
	if len(timed) == 0 && len(ranks) > 0 {
		return nil, fmt.Errorf("the %s trace has no kernels with start times, so it has no steps to compare; "+
			"`kernelight kernels` lists what it has", ordinal)
	}
	source := analyzer.NewSource(reader, nil)
	profiles, err := parallel.Map(ctx, timed, func(ctx context.Context, worker trace.Worker) (*profile, error) {
		t, err := source.Load(ctx, worker, nil)
		if err != nil {
			return nil, err
		}
		defer source.Release(t)
		list := findSteps(t)
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		return newWorkerProfile(t, list, serving[worker.ID]), ctx.Err()
	})
	if err != nil {
		return nil, err
	}
	pooled := poolProfiles(profiles)
	if !pooled.hasKernels {
		return nil, fmt.Errorf("the %s trace has no kernels, so there is nothing to compare; "+
			"record it again while the server is under load", ordinal)
	}
	return pooled, nil
}
