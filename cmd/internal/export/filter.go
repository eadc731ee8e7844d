package export

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/trace"
)

// Filter chooses a time range, ranks, workers and a phase, as the user's flags give them.
// Its zero value keeps all of a trace.
type Filter struct {
	From, To       TimeFlag
	Ranks, Workers NumberList
	Phase          string
}

// String describes the filter for a title, as in "rank 0-3, decode, from 2s". It is "" if the filter keeps everything.
func (f Filter) String() string {
	var phrases []string
	for _, phrase := range []struct{ label, value string }{
		{"rank ", f.Ranks.String()},
		{"worker ", f.Workers.String()},
		{"", f.Phase},
		{"from ", f.From.text},
		{"until ", f.To.text},
	} {
		if phrase.value != "" {
			phrases = append(phrases, phrase.label+phrase.value)
		}
	}
	return strings.Join(phrases, ", ")
}

// isEmpty reports whether the filter keeps all of a trace.
func (f Filter) isEmpty() bool { return f.String() == "" }

var errFromAfterTo = errors.New("--from must come before --to")

// validate returns an error if the time range is empty, where that shows without a trace.
func (f Filter) validate() error {
	areComparable := f.From.isGiven() && f.To.isGiven() && f.From.isRelative == f.To.isRelative
	if areComparable && f.From.nanoseconds >= f.To.nanoseconds {
		return errFromAfterTo
	}
	return nil
}

// timeRangeOf returns when a trace's first event begins and its last one ends.
func timeRangeOf(reader *trace.Reader) (first, last int64) {
	for i, extent := range reader.Extents() {
		if i == 0 {
			first, last = extent.Start, extent.End
		}
		first = min(first, extent.Start)
		last = max(last, extent.End)
	}
	return first, last
}

// resolve turns the filter into absolute times and worker ids, and also returns the start of the trace's first event.
// It fails if the filter asks for a time, a rank or a worker that the trace does not have.
func (f Filter) resolve(reader *trace.Reader) (selection analyze.Selection, firstEventNS int64, err error) {
	first, last := timeRangeOf(reader)
	selection = analyze.Selection{From: f.From.absolute(first), To: f.To.absolute(first), Phase: f.Phase}
	switch from, to := selection.From.Or(math.MinInt64), selection.To.Or(math.MaxInt64); {
	case from > last || to <= first:
		err = fmt.Errorf("the range lies outside the trace, which lasts %s, from start_ns %d to %d; "+
			"a time since its start needs a unit, such as 1.5s", time.Duration(last-first), first, last)
	case from >= to:
		err = errFromAfterTo
	case f.Ranks != nil || f.Workers != nil:
		selection.Workers, err = f.selectWorkers(reader.Workers())
	}
	return selection, first, err
}

// selectWorkers returns the ids of the workers that both --rank and --worker allow.
func (f Filter) selectWorkers(workers []trace.Worker) (selected []int32, err error) {
	var ranks, ids []trace.Optional
	for _, w := range workers {
		id := trace.Some(int64(w.ID))
		ranks = append(ranks, w.Rank)
		ids = append(ids, id)
		if f.Ranks.allows(w.Rank) && f.Workers.allows(id) {
			selected = append(selected, w.ID)
		}
	}
	if f.Ranks != nil && !slices.ContainsFunc(ranks, trace.Optional.Known) {
		choices := formatAsRanges(ids)
		return nil, fmt.Errorf("the trace does not say its workers' ranks; choose by --worker, of %s", choices)
	}
	if err := cmp.Or(checkRangesExist("rank", f.Ranks, ranks), checkRangesExist("worker", f.Workers, ids)); err != nil {
		return nil, err
	}
	if selected == nil {
		return nil, fmt.Errorf("no worker among %s has rank %s", &f.Workers, &f.Ranks)
	}
	return selected, nil
}

// checkRangesExist returns an error, with the choices, if a range of a flag holds none of the trace's numbers.
func checkRangesExist(noun string, wanted NumberList, available []trace.Optional) error {
	for _, r := range wanted {
		if !slices.ContainsFunc(available, r.contains) {
			return fmt.Errorf("the trace has no %s %s; it has %s", noun, r, formatAsRanges(available))
		}
	}
	return nil
}
