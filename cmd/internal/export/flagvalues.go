package export

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kernelight/kernelight/trace"
)

// TimeFlag is the value of --from or --to: a duration since the trace's first event, or an absolute start_ns.
// Its zero value means that the flag was not given.
type TimeFlag struct {
	text        string
	nanoseconds int64
	isRelative  bool
}

// maxRelativeTime is small enough to be added to any start time without overflow.
const maxRelativeTime = math.MaxInt64 / 4

// timeFlagAt returns the flag that a user would give for a time, counted from the trace's first event.
func timeFlagAt(at trace.Optional, firstEventNS int64) TimeFlag {
	if !at.Known() {
		return TimeFlag{}
	}
	since := time.Duration(at.Or(0) - firstEventNS)
	return TimeFlag{text: since.String(), nanoseconds: int64(since), isRelative: true}
}

// Type names the value in a command's help.
func (*TimeFlag) Type() string { return "TIME" }

// String returns the value as the user wrote it.
func (f *TimeFlag) String() string { return f.text }

// Set parses a duration with its unit, or a bare number of nanoseconds.
func (f *TimeFlag) Set(text string) error {
	if since, err := time.ParseDuration(text); err == nil && since >= 0 && since < maxRelativeTime {
		*f = TimeFlag{text: text, nanoseconds: int64(since), isRelative: true}
		return nil
	}
	start, err := strconv.ParseInt(text, 10, 63)
	if err != nil {
		return errors.New("give a time since the trace's first event with its unit, such as 1.5s or 200ms, " +
			"or a start_ns")
	}
	*f = TimeFlag{text: text, nanoseconds: start}
	return nil
}

func (f *TimeFlag) isGiven() bool { return f.text != "" }

// absolute returns the time on the trace's clock. It is unknown if the flag was not given.
func (f *TimeFlag) absolute(firstEventNS int64) trace.Optional {
	switch {
	case !f.isGiven():
		return trace.Optional{}
	case f.isRelative:
		return trace.Some(firstEventNS + f.nanoseconds)
	}
	return trace.Some(f.nanoseconds)
}

// NumberList is the value of --rank or --worker: numbers and ranges, such as 0,4-7.
type NumberList []numberRange

// numberRange is the numbers from first to last, inclusive.
type numberRange struct{ first, last int64 }

// String returns "4-7", or "4" for a single number.
func (r numberRange) String() string {
	if r.first == r.last {
		return fmt.Sprint(r.first)
	}
	return fmt.Sprint(r.first, "-", r.last)
}

// contains reports whether a number is known and within the range.
func (r numberRange) contains(number trace.Optional) bool {
	return number.Known() && r.first <= number.Or(0) && number.Or(0) <= r.last
}

// Type names the value in a command's help.
func (*NumberList) Type() string { return "LIST" }

// String returns the list in the form that Set parses.
func (l *NumberList) String() string {
	var texts []string
	for _, r := range *l {
		texts = append(texts, r.String())
	}
	return strings.Join(texts, ",")
}

// Set parses a list, and adds it to those given before.
func (l *NumberList) Set(text string) error {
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
		*l = append(*l, numberRange{first, last})
	}
	return nil
}

// allows reports whether the list contains a number. A list that was not given allows any.
func (l *NumberList) allows(number trace.Optional) bool {
	return *l == nil || slices.ContainsFunc(*l, func(r numberRange) bool { return r.contains(number) })
}

// formatAsRanges writes the known numbers as a sorted list such as 0,4-7.
func formatAsRanges(numbers []trace.Optional) string {
	var known []int64
	for _, number := range numbers {
		if number.Known() {
			known = append(known, number.Or(0))
		}
	}
	slices.Sort(known)
	var list NumberList
	for _, number := range known {
		if last := len(list) - 1; last >= 0 && number <= list[last].last+1 {
			list[last].last = number
		} else {
			list = append(list, numberRange{number, number})
		}
	}
	return list.String()
}
