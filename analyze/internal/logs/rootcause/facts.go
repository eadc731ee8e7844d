package rootcause

import (
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kernelight/kernelight/analyze/internal/logs/rules"
	"github.com/kernelight/kernelight/analyze/internal/logs/sanitize"
	"github.com/kernelight/kernelight/analyze/internal/logs/scan"
)

// addFacts attaches to a candidate, for each fact of its rule, the nearest line that can fill in the fact's note.
func (d *diagnoser) addFacts(c *candidate) {
	for _, fact := range c.Facts {
		var lines []*scan.Line
		for _, log := range d.logs {
			if occurrences := log.Matches[fact]; occurrences != nil {
				lines = append(lines, occurrences.Lines...)
				lines = append(lines, occurrences.Last())
			}
		}
		slices.SortStableFunc(lines, func(a, b *scan.Line) int {
			return slices.Compare(d.distance(c.first(), a), d.distance(c.first(), b))
		})
		for _, line := range lines {
			note, ok := d.factNote(fact, line, c.first())
			if !ok {
				continue
			}
			c.addFact(line, note)
			if fact.ShowsNoHarm {
				c.ruledOut = note
			}
			break
		}
	}
}

// distance returns a sort key for how far apart two lines are: first in time, and then in lines.
// What is unknown counts as farthest.
func (d *diagnoser) distance(a, b *scan.Line) []int64 {
	inTime, inLines := int64(math.MaxInt64), int64(math.MaxInt64)
	if delay, isTimed := d.timeBetween(a, b); isTimed {
		inTime = int64(delay.Abs().Round(time.Millisecond))
	}
	if a.Log == b.Log {
		inLines = max(a.Number-b.Number, b.Number-a.Number)
	}
	return []int64{inTime, inLines}
}

var (
	placeholderPattern = regexp.MustCompile(`\{\w+\}`)
	numberPattern      = regexp.MustCompile(`\d+`)
)

// factNote returns a fact's note with its placeholders filled in from a line. It reports false if the line is too far
// in time from the cause, or lacks a value that the note needs.
func (d *diagnoser) factNote(fact *rules.Sign, line, cause *scan.Line) (note string, ok bool) {
	offset, isTimed := d.timeBetween(cause, line)
	isNearEnough := isTimed && offset.Abs() <= fact.Within || !isTimed && fact.ShowsNoHarm
	if fact.Within > 0 && !isNearEnough {
		return "", false
	}
	values := map[string]string{}
	if isTimed && offset >= 0 {
		values["offset"] = formatSeconds(offset) + " after"
	} else if isTimed {
		values["offset"] = formatSeconds(-offset) + " before"
	}
	if fact.Regexp != nil {
		groups := fact.Regexp.FindStringSubmatch(sanitize.Line(line.Text))
		if groups == nil {
			return "", false
		}
		for i, name := range fact.Regexp.SubexpNames() {
			values[name] = d.placeholderValue(name, groups[i], cause)
		}
	}
	ok = true
	note = placeholderPattern.ReplaceAllStringFunc(fact.Note, func(placeholder string) string {
		value := values[strings.Trim(placeholder, "{}")]
		ok = ok && value != ""
		return value
	})
	return note, ok
}

// placeholderValue returns what to show for a named group of a fact's pattern, or "" if that cannot be worked out.
// A group named list gives how many numbers it holds, and one named epoch how long before the cause that time was.
func (d *diagnoser) placeholderValue(name, text string, cause *scan.Line) string {
	switch name {
	case "list":
		return strconv.Itoa(len(numberPattern.FindAllString(text, -1)))
	case "epoch":
		sinceEpoch, err := time.ParseDuration(text + "s")
		age := d.timeOf(cause).Sub(time.Unix(0, 0).Add(sinceEpoch))
		// Only a time with a zone can be compared with the epoch.
		if err != nil || cause.Timestamp().Zone == nil || age <= 0 {
			return ""
		}
		return formatSeconds(age)
	}
	return text
}
