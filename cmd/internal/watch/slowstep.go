package watch

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/trace"
)

const (
	stepsRemembered, stepsNeeded = 512, 30
	// A slow step must also lose this much. Workers on a CPU are often held up by others.
	leastLoss, leastLossOnCPU = 50 * time.Millisecond, 500 * time.Millisecond
)

// usualSteps is one worker's latest steps of one phase.
type usualSteps struct {
	lengths, tokens [stepsRemembered]int64
	count           int
}

type slowStep struct {
	analyze.StepTime
	worker  int32
	label   string
	usualNS int64
}

// judge returns nil for a usual step. The measure is the 90th percentile, and more for a step with more tokens than that.
func (u *usualSteps) judge(step analyze.StepTime, of trace.Worker, slowness float64) (slow *slowStep) {
	length, loss := step.EndNS-step.StartNS, leastLoss
	if of.DeviceType == "cpu" {
		loss = leastLossOnCPU
	}
	if u.count >= stepsNeeded && length > int64(loss) {
		usual := float64(u.high(u.lengths[:]))
		if tokens := u.high(u.tokens[:]); tokens > 0 {
			usual *= max(float64(step.Tokens.Or(0))/float64(tokens), 1)
		}
		if float64(length) >= max(slowness*usual, usual+float64(loss)) {
			slow = &slowStep{StepTime: step, worker: of.ID, usualNS: int64(usual)}
		}
	}
	u.lengths[u.count%stepsRemembered], u.tokens[u.count%stepsRemembered] = length, step.Tokens.Or(0)
	u.count++
	return slow
}

func (u *usualSteps) high(values []int64) int64 {
	sorted := slices.Sorted(slices.Values(values[:min(u.count, stepsRemembered)]))
	return sorted[len(sorted)*9/10]
}

// blame is greatest for the rank that was slow itself, and not waiting for another.
func (s *slowStep) blame() int64 { return s.EndNS - s.StartNS - s.WaitNS }

func (s *slowStep) alarm() alarm {
	rounded := func(ns int64) time.Duration { return time.Duration(ns).Round(100 * time.Microsecond) }
	return alarm{reason: bySlowStep, at: time.Unix(0, s.StartNS), Finding: finding.Finding{
		ID:       "slow-step",
		Severity: finding.Warning,
		Summary: fmt.Sprintf(
			"A %s of %s took %v, where nine in ten take under %v.",
			strings.TrimSpace(s.Phase+" step"),
			s.label,
			rounded(s.EndNS-s.StartNS),
			rounded(s.usualNS),
		),
		Evidence: []finding.Evidence{
			{
				Text: fmt.Sprintf(
					"It computed for %v, and waited %v for other ranks.",
					rounded(s.ComputeNS),
					rounded(s.WaitNS),
				),
				Worker:  new(int64(s.worker)),
				StartNS: new(s.StartNS),
				EndNS:   new(s.EndNS),
			},
		},
		Advice: "In `kernelight view`, Enter on this finding leads to the step.",
	}}
}
