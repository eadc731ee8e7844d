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

// marked returns the steps that the program named.
func marked(t *timeline.Timeline) (steps []Step) {
	marks := joinDrafts(outermost(t.Marks))
	if len(marks) == 0 {
		return nil
	}
	steps = make([]Step, len(marks))
	for i, m := range marks {
		steps[i] = Step{
			Start:     m.Start,
			End:       m.End,
			MarkStart: m.Start,
			MarkEnd:   m.End,
			Phase:     m.Phase,
			Requests:  m.Requests,
			Tokens:    m.Tokens,
		}
		if !m.Requests.Known() {
			steps[i].Requests, steps[i].Tokens = loadNamedIn(m.Name)
		}
	}
	if len(t.Events) == 0 {
		return steps
	}
	order := t.LaunchOrder()
	owners := ownersOf(t, marks, order)
	adoptSampling(t, order, owners)
	for place, owner := range owners {
		if owner != timeline.None {
			steps[owner].Events = append(steps[owner].Events, order[place])
		}
	}
	return slices.DeleteFunc(steps, func(s Step) bool { return len(s.Events) == 0 })
}

// outermost prefers an engine's own steps to the profiler's, which may hold many.
func outermost(marks []timeline.Mark) (kept []timeline.Mark) {
	phased := slices.ContainsFunc(marks, func(m timeline.Mark) bool { return m.Phase != "" })
	for _, m := range marks {
		if (m.Phase != "" || !phased) && (len(kept) == 0 || m.End > kept[len(kept)-1].End) {
			kept = append(kept, m)
		}
	}
	return kept
}

// joinDrafts makes one step of SGLang's speculative passes, which it names one
// by one: DECODE for each draft, TARGET_VERIFY, then DRAFT_EXTEND. Later
// releases say VERIFY, and DRAFT for both of the others, so those all join the pass before.
func joinDrafts(marks []timeline.Mark) (joined []timeline.Mark) {
	is := func(m timeline.Mark, mode string) bool { return strings.HasPrefix(m.Name, "step["+mode) }
	speculates := slices.ContainsFunc(marks, func(m timeline.Mark) bool { return is(m, "TARGET_VERIFY") })
	for i, m := range marks {
		switch last := len(joined) - 1; {
		case last >= 0 && is(m, "DRAFT"):
			joined[last].End = m.End
		case last >= 0 && speculates && is(marks[i-1], "DECODE") && (is(m, "DECODE") || is(m, "TARGET_VERIFY")):
			m.Start = joined[last].Start
			joined[last] = m
		default:
			joined = append(joined, m)
		}
	}
	return joined
}

var (
	sglangLoad = regexp.MustCompile(` bs=(\d+)(?: toks=(\d+))?`)
	vllmLoad   = regexp.MustCompile(`context_(\d+)\((?:sq)?(\d+).*generation_(\d+)\((?:sq)?(\d+)`)
)

func loadNamedIn(name string) (requests, tokens trace.Optional) {
	sum := func(texts ...string) trace.Optional {
		var total int64
		for _, text := range texts {
			n, err := strconv.ParseInt(text, 10, 32)
			if err != nil {
				return trace.Optional{}
			}
			total += n
		}
		return trace.Some(total)
	}
	if m := sglangLoad.FindStringSubmatch(name); m != nil {
		return sum(m[1]), sum(m[2])
	}
	if m := vllmLoad.FindStringSubmatch(name); m != nil {
		return sum(m[1], m[3]), sum(m[2], m[4])
	}
	return requests, tokens
}

// ownersOf gives the mark within which each event was launched. Only where no
// launch was recorded at all does the time on the device have to serve.
func ownersOf(t *timeline.Timeline, marks []timeline.Mark, order []int32) []int32 {
	linked := slices.ContainsFunc(t.Events, func(e timeline.Event) bool { return e.Launch != timeline.None })
	owners, lastLinked, at := make([]int32, len(order)), timeline.None, 0
	for place, i := range order {
		e := &t.Events[i]
		when, mustEnclose := e.Start, e.OnThread
		if e.Launch != timeline.None {
			when, mustEnclose = t.Calls[e.Launch].Start, true
		} else if linked && !e.OnThread {
			owners[place] = timeline.None
			continue
		}
		if at < 0 || when < marks[at].Start || when >= marks[at].End {
			at = sort.Search(len(marks), func(m int) bool { return marks[m].Start > when }) - 1
		}
		owners[place] = int32(at)
		if at >= 0 && mustEnclose && when > marks[at].End {
			owners[place] = timeline.None
		}
		if lastLinked >= 0 && owners[lastLinked] == owners[place] { // what lies between has lost its launch
			for between := lastLinked + 1; between < place; between++ {
				owners[between] = owners[place]
			}
		}
		lastLinked = place
	}
	return owners
}

// adoptSampling extends each step over the sampling that follows it, which both engines leave outside their ranges.
func adoptSampling(t *timeline.Timeline, order, owners []int32) {
	lastOwned := timeline.None
	for place, i := range order {
		if owners[place] == timeline.None && lastOwned >= 0 && t.NameOf(&t.Events[i]).Role == kernelclass.RoleSampling {
			for between := lastOwned + 1; between <= place; between++ {
				owners[between] = owners[lastOwned]
			}
		}
		if owners[place] != timeline.None {
			lastOwned = place
		}
	}
}
