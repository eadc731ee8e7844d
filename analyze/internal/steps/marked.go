package steps

import (
	"regexp"
	"slices"
	"sort"
	"strconv"
	"strings"

	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/trace"
)

// markedSteps returns the steps that the program marked, each with the events that it launched.
// It leaves out the steps that launched nothing, unless the timeline has no events at all.
func markedSteps(t *timeline.Timeline) []Step {
	marks := mergeSpeculativeMarks(outermostMarks(t.StepMarks))
	if len(marks) == 0 {
		return nil
	}
	steps := make([]Step, len(marks))
	for i, mark := range marks {
		steps[i] = Step{
			Start: mark.Start, End: mark.End, MarkStart: mark.Start, MarkEnd: mark.End,
			Phase: mark.Phase, Requests: mark.Requests, Tokens: mark.Tokens,
		}
		if !mark.Requests.Known() {
			steps[i].Requests, steps[i].Tokens = parseBatchSize(mark.Name)
		}
	}
	if len(t.Events) == 0 {
		return steps
	}
	order := t.LaunchOrder()
	stepAt := assignToMarks(t, marks, order)
	extendOverSampling(t, order, stepAt)
	for position, step := range stepAt {
		if step != timeline.None {
			steps[step].Events = append(steps[step].Events, order[position])
		}
	}
	return slices.DeleteFunc(steps, func(step Step) bool { return len(step.Events) == 0 })
}

// outermostMarks returns the marks that are not inside another. If any mark has a phase, it considers only those,
// because they are the engine's own steps, and a step of the profiler may hold many of them.
func outermostMarks(marks []timeline.StepMark) (kept []timeline.StepMark) {
	anyHasPhase := slices.ContainsFunc(marks, func(mark timeline.StepMark) bool { return mark.Phase != "" })
	for _, mark := range marks {
		if anyHasPhase && mark.Phase == "" {
			continue
		}
		if len(kept) == 0 || mark.End > kept[len(kept)-1].End {
			kept = append(kept, mark)
		}
	}
	return kept
}

// hasSGLangMode reports whether a mark is an SGLang step whose forward mode begins with the given text.
func hasSGLangMode(mark timeline.StepMark, mode string) bool {
	return strings.HasPrefix(mark.Name, "step["+mode)
}

// mergeSpeculativeMarks makes one step of the passes of speculative decoding, which SGLang marks one by one:
// DECODE for each draft, then TARGET_VERIFY, then DRAFT_EXTEND. Later releases say VERIFY for the verification
// and DRAFT for both of the others, so every DRAFT joins the pass before it.
func mergeSpeculativeMarks(marks []timeline.StepMark) (merged []timeline.StepMark) {
	isVerify := func(mark timeline.StepMark) bool { return hasSGLangMode(mark, "TARGET_VERIFY") }
	decodesAreDrafts := slices.ContainsFunc(marks, isVerify)
	for i, mark := range marks {
		last := len(merged) - 1
		followsDraft := i > 0 && decodesAreDrafts && hasSGLangMode(marks[i-1], "DECODE")
		switch {
		case i > 0 && hasSGLangMode(mark, "DRAFT"):
			merged[last].End = mark.End
		case followsDraft && (hasSGLangMode(mark, "DECODE") || isVerify(mark)):
			mark.Start = merged[last].Start
			merged[last] = mark
		default:
			merged = append(merged, mark)
		}
	}
	return merged
}

var (
	// sglangBatchSize captures the requests, and the tokens if the name has them.
	sglangBatchSize = regexp.MustCompile(` bs=(\d+)(?: toks=(\d+))?`)
	// vllmBatchSize captures the requests and tokens of prefill, and then those of decode.
	vllmBatchSize = regexp.MustCompile(`context_(\d+)\((?:sq)?(\d+).*generation_(\d+)\((?:sq)?(\d+)`)
)

// parseBatchSize returns the requests and tokens that the name of an SGLang or vLLM step gives.
func parseBatchSize(name string) (requests, tokens trace.Optional) {
	if match := sglangBatchSize.FindStringSubmatch(name); match != nil {
		return parseSum(match[1]), parseSum(match[2])
	}
	if match := vllmBatchSize.FindStringSubmatch(name); match != nil {
		return parseSum(match[1], match[3]), parseSum(match[2], match[4])
	}
	return requests, tokens
}

// parseSum adds up decimal numbers. The sum is unknown if any of them is empty or too large.
func parseSum(numbers ...string) trace.Optional {
	var sum int64
	for _, digits := range numbers {
		number, err := strconv.ParseInt(digits, 10, 32)
		if err != nil {
			return trace.Optional{}
		}
		sum += number
	}
	return trace.Some(sum)
}

// assignToMarks returns, for each position in the launch order, the index of the mark in which that event was
// launched, or timeline.None. It goes by an event's time on the device only if no launch at all was recorded.
func assignToMarks(t *timeline.Timeline, marks []timeline.StepMark, order []int32) []int32 {
	hasLaunches := t.HasLaunches()
	markAt := make([]int32, len(order))
	previousPosition := timeline.None // This is the position of the latest event that had a time to go by.
	current := 0
	for position, i := range order {
		event := &t.Events[i]
		time := event.Start
		isHostTime := event.OnThread
		if event.Launch != timeline.None {
			time = t.Calls[event.Launch].Start
			isHostTime = true
		} else if hasLaunches && !event.OnThread {
			markAt[position] = timeline.None
			continue
		}
		if current == timeline.None || time < marks[current].Start || time >= marks[current].End {
			current = sort.Search(len(marks), func(m int) bool { return marks[m].Start > time }) - 1
		}
		markAt[position] = int32(current)
		// Device work may run after its mark has ended, but a launch may not.
		if current != timeline.None && isHostTime && time > marks[current].End {
			markAt[position] = timeline.None
		}
		// The events between two of one mark have lost their launches, and belong to that mark too.
		if previousPosition != timeline.None && markAt[previousPosition] == markAt[position] {
			for between := previousPosition + 1; between < position; between++ {
				markAt[between] = markAt[position]
			}
		}
		previousPosition = position
	}
	return markAt
}

// extendOverSampling gives each step the events up to the sampling kernels that follow it.
// Both vLLM and SGLang sample outside the range that they mark.
func extendOverSampling(t *timeline.Timeline, order, stepAt []int32) {
	lastInStep := timeline.None
	for position, i := range order {
		followsStep := stepAt[position] == timeline.None && lastInStep != timeline.None
		if followsStep && t.NameOf(&t.Events[i]).Role == kernelclass.RoleSampling {
			for between := lastInStep + 1; between <= position; between++ {
				stepAt[between] = stepAt[lastInStep]
			}
		}
		if stepAt[position] != timeline.None {
			lastInStep = position
		}
	}
}
