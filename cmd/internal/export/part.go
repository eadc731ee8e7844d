package export

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/trace"
)

// Part is a range, ranks and a phase, as a user gives them. Its zero value is all of a trace.
type Part struct {
	From, To       Moment
	Ranks, Workers Numbers
	Phase          string
}

// Moment is a flag: a time since the trace's first event, or a start_ns.
type Moment struct {
	text        string
	nanoseconds int64
	relative    bool
}

// momentOf gives a time as a user would, counted from the trace's first event.
func momentOf(at trace.Optional, first int64) Moment {
	if !at.Known() {
		return Moment{}
	}
	since := time.Duration(at.Or(0) - first)
	return Moment{since.String(), int64(since), true}
}

// Type names it in a command's help.
func (*Moment) Type() string     { return "TIME" }
func (m *Moment) String() string { return m.text }

// Set reads one.
func (m *Moment) Set(text string) error {
	if since, err := time.ParseDuration(text); err == nil && since >= 0 && since < math.MaxInt64/4 {
		*m = Moment{text, int64(since), true}
	} else if start, err := strconv.ParseInt(text, 10, 63); err == nil {
		*m = Moment{text, start, false}
	} else {
		return errors.New(
			"give a time since the trace's first event with its unit, such as 1.5s or 200ms, or a start_ns",
		)
	}
	return nil
}

func (m Moment) at(origin int64) trace.Optional {
	switch {
	case m.text == "":
		return trace.Optional{}
	case m.relative:
		return trace.Some(origin + m.nanoseconds)
	}
	return trace.Some(m.nanoseconds)
}

// Numbers is a flag: a list such as 0,4-7.
type Numbers [][2]int64

// Type names it in a command's help.
func (*Numbers) Type() string { return "LIST" }

func (n *Numbers) String() string {
	var texts []string
	for _, span := range *n {
		texts = append(texts, fmt.Sprint(span[0]))
		if span[1] > span[0] {
			texts[len(texts)-1] += fmt.Sprint("-", span[1])
		}
	}
	return strings.Join(texts, ",")
}

// Set adds to the list.
func (n *Numbers) Set(text string) error {
	for item := range strings.SplitSeq(text, ",") {
		from, to, isRange := strings.Cut(strings.TrimSpace(item), "-")
		if !isRange {
			to = from
		}
		first, firstErr := strconv.ParseInt(from, 10, 64)
		last, lastErr := strconv.ParseInt(to, 10, 64)
		if firstErr != nil || lastErr != nil || last < first {
			return errors.New("give numbers or ranges, such as 3 or 0,4-7")
		}
		*n = append(*n, [2]int64{first, last})
	}
	return nil
}

func (n Numbers) has(number trace.Optional) bool {
	return number.Known() &&
		slices.ContainsFunc(n, func(span [2]int64) bool { return span[0] <= number.Or(0) && number.Or(0) <= span[1] })
}

// String is "" for all of a trace.
func (p Part) String() string {
	var parts []string
	for _, part := range [][2]string{{"rank ", p.Ranks.String()}, {"worker ", p.Workers.String()}, {"", p.Phase}, {"from ", p.From.text}, {"until ", p.To.text}} {
		if part[1] != "" {
			parts = append(parts, part[0]+part[1])
		}
	}
	return strings.Join(parts, ", ")
}

var errBackwards = errors.New("--from must come before --to")

func (p Part) validate() error {
	if p.From.text != "" && p.To.text != "" && p.From.relative == p.To.relative &&
		p.From.nanoseconds >= p.To.nanoseconds {
		return errBackwards
	}
	return nil
}

// extentOf returns when the trace's first event begins and its last one ends.
func extentOf(reader *trace.Reader) (first, last int64) {
	for i, extent := range reader.Extents() {
		if i == 0 {
			first, last = extent.Start, extent.End
		}
		first, last = min(first, extent.Start), max(last, extent.End)
	}
	return first, last
}

// resolve also returns the time of the trace's first event.
func (p Part) resolve(reader *trace.Reader) (only analyze.Selection, first int64, err error) {
	first, last := extentOf(reader)
	only = analyze.Selection{From: p.From.at(first), To: p.To.at(first), Phase: p.Phase}
	switch from, to := only.From.Or(math.MinInt64), only.To.Or(math.MaxInt64); {
	case from > last || to <= first:
		return only, first, fmt.Errorf(
			"the range lies outside the trace, which lasts %s, from start_ns %d to %d; a time since its start needs a unit, such as 1.5s",
			time.Duration(last-first),
			first,
			last,
		)
	case from >= to:
		return only, first, errBackwards
	case p.Ranks != nil || p.Workers != nil:
		only.Workers, err = p.chooseWorkers(reader)
	}
	return only, first, err
}

func (p Part) chooseWorkers(reader *trace.Reader) (chosen []int32, err error) {
	var ranks, ids []trace.Optional
	for _, w := range reader.Workers() {
		id := trace.Some(int64(w.ID))
		ranks, ids = append(ranks, w.Rank), append(ids, id)
		if (p.Ranks == nil || p.Ranks.has(w.Rank)) && (p.Workers == nil || p.Workers.has(id)) {
			chosen = append(chosen, w.ID)
		}
	}
	if !slices.ContainsFunc(ranks, trace.Optional.Known) && p.Ranks != nil {
		return nil, fmt.Errorf("the trace does not say its workers' ranks; choose by --worker, of %s", listOf(ids))
	}
	for _, flag := range []struct {
		name   string
		wanted Numbers
		known  []trace.Optional
	}{{"rank", p.Ranks, ranks}, {"worker", p.Workers, ids}} {
		for _, span := range flag.wanted {
			if one := (Numbers{span}); !slices.ContainsFunc(flag.known, one.has) {
				return nil, fmt.Errorf("the trace has no %s %s; it has %s", flag.name, &one, listOf(flag.known))
			}
		}
	}
	if chosen == nil {
		err = fmt.Errorf("no worker among %s has rank %s", &p.Workers, &p.Ranks)
	}
	return chosen, err
}

func listOf(numbers []trace.Optional) string {
	var known []int64
	for _, number := range numbers {
		if number.Known() {
			known = append(known, number.Or(0))
		}
	}
	var list Numbers
	for _, number := range slices.Sorted(slices.Values(known)) {
		if last := len(list) - 1; last >= 0 && number <= list[last][1]+1 {
			list[last][1] = number
		} else {
			list = append(list, [2]int64{number, number})
		}
	}
	return list.String()
}
