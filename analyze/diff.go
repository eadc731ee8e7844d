package analyze

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/compare"
	"github.com/kernelight/kernelight/analyze/internal/layout"
	"github.com/kernelight/kernelight/analyze/internal/parallel"
	"github.com/kernelight/kernelight/analyze/internal/requests"
	"github.com/kernelight/kernelight/analyze/internal/steps"
	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

// Comparison is what `kernelight diff` prints. docs/diff.md defines its JSON.
type Comparison struct {
	Findings []finding.Finding

	settings    []compare.Setting
	result      compare.Result
	leastChange float64
	detail      bool
}

// MarshalJSON writes all of it.
func (c *Comparison) MarshalJSON() ([]byte, error) {
	return plainJSON(struct {
		Settings []compare.Setting `json:"settings"`
		compare.Result
		Findings []finding.Finding `json:"findings"`
	}{c.settings, c.result, c.Findings})
}

// DiffOptions adjusts Diff.
type DiffOptions struct {
	// LeastChange is the share below which a difference is no change; 0 means 0.03.
	LeastChange float64
	// Detail makes the text list everything, instead of what fits a screen.
	Detail bool
}

// Diff compares like steps of two traces. It fails if either has no kernels, or only one has device work.
func Diff(ctx context.Context, before, after *trace.Reader, options DiffOptions) (*Comparison, error) {
	a, b, err := likeProfiles(ctx, before, after)
	if err != nil {
		return nil, err
	}
	if IsHostOnly(before) != IsHostOnly(after) {
		hostOnly, other := "first", "second"
		if IsHostOnly(after) {
			hostOnly, other = other, hostOnly
		}
		return nil, fmt.Errorf("the %s trace has no kernels, only host operators, while the %s has kernels; "+
			"record both with the device's activity", hostOnly, other)
	}
	c := &Comparison{leastChange: cmp.Or(options.LeastChange, 0.03), detail: options.Detail}
	c.settings = compare.Settings(ranksOf(before), ranksOf(after))
	c.result = compare.Compare(a, b, c.leastChange)
	losses := slices.Concat(lossesOf("before", before), lossesOf("after", after), missingRankVerdict(before, after))
	c.Findings = append([]finding.Finding{}, slices.Concat(losses, c.verdicts())...)
	return c, ctx.Err()
}

func lossesOf(side string, reader *trace.Reader) []finding.Finding {
	return stats.Map(Losses(reader), func(f finding.Finding) finding.Finding {
		f.Summary = side + ": " + f.Summary
		return f
	})
}

// stepFinder divides a worker's timeline into steps.
type stepFinder func(*timeline.Timeline) steps.Found

// likeProfiles profiles both traces, with inferred steps that are cut alike where that can be done.
func likeProfiles(ctx context.Context, before, after *trace.Reader) (a, b *compare.Profile, err error) {
	both := func(find stepFinder) (a, b *compare.Profile, err error) {
		a, err = profileOf(ctx, "first", before, find)
		if err == nil {
			b, err = profileOf(ctx, "second", after, find)
		}
		return a, b, err
	}
	a, b, err = both(steps.Find)
	if err != nil || !compare.CutDifferently(a, b) {
		return a, b, err
	}
	recutA, recutB, err := both(compare.FindWithoutGaps)
	if err != nil || compare.CutDifferently(recutA, recutB) {
		return a, b, err
	}
	return recutA, recutB, nil
}

func profileOf(ctx context.Context, side string, reader *trace.Reader, find stepFinder) (*compare.Profile, error) {
	if err := checkTrace(ctx, reader); err != nil {
		return nil, err
	}
	requests, err := requests.Read(ctx, reader)
	if err != nil {
		return nil, err
	}
	serving := requests.ServingByWorker(layout.Engines(ranksOf(reader)), reader.Workers())
	source := newSource(reader, nil)
	timed := slices.DeleteFunc(ranksOf(reader), func(w trace.Worker) bool { return w.Untimed })
	if len(timed) == 0 && len(ranksOf(reader)) > 0 {
		return nil, fmt.Errorf("the %s trace has no kernels with start times, so it has no steps to compare; "+
			"`kernelight kernels` lists what it has", side)
	}
	profiles, err := parallel.Map(ctx, timed, func(ctx context.Context, w trace.Worker) (*compare.Profile, error) {
		t, err := source.Load(ctx, w, nil)
		if err != nil {
			return nil, err
		}
		defer source.Release(t)
		found := find(t)
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		return compare.Of(t, found, serving[w.ID]), ctx.Err()
	})
	if err != nil {
		return nil, err
	}
	profile := compare.Pool(profiles)
	if !profile.HasKernels() {
		return nil, fmt.Errorf("the %s trace has no kernels, so there is nothing to compare; "+
			"record it again while the server is under load", side)
	}
	return profile, nil
}
