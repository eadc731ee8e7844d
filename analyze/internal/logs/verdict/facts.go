package verdict

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kernelight/kernelight/analyze/internal/logs/quote"
	"github.com/kernelight/kernelight/analyze/internal/logs/rules"
	"github.com/kernelight/kernelight/analyze/internal/logs/scan"
)

// addFacts takes, for each of a rule's facts, the line nearest to its cause.
func (c *court) addFacts(k *candidate) {
	for _, fact := range k.Facts {
		var lines []*scan.Line
		for _, log := range c.logs {
			if tally := log.Seen[fact]; tally != nil {
				lines = append(append(lines, tally.Lines...), tally.Last())
			}
		}
		slices.SortStableFunc(lines, func(a, b *scan.Line) int {
			return slices.Compare(c.distance(k.first(), a), c.distance(k.first(), b))
		})
		for _, l := range lines {
			if note, ok := c.say(fact, l, k.first()); ok {
				k.addFact(l, note)
				if fact.Spares {
					k.excuse = note
				}
				break
			}
		}
	}
}

// distance is by time, and then by lines.
func (c *court) distance(a, b *scan.Line) []int64 {
	const unknown = 1 << 62
	distance := []int64{unknown, unknown}
	if gap, known := c.gap(a, b); known {
		distance[0] = int64(gap.Abs().Round(time.Millisecond))
	}
	if a.Log == b.Log {
		distance[1] = max(a.Number-b.Number, b.Number-a.Number)
	}
	return distance
}

var (
	placeholder = regexp.MustCompile(`\{\w+\}`)
	listItem    = regexp.MustCompile(`\d+`)
)

// say fills in a fact's text, if its line has all that it needs.
func (c *court) say(fact *rules.Sign, l, cause *scan.Line) (note string, ok bool) {
	offset, timed := c.gap(cause, l)
	if fact.Within > 0 && (!timed && !fact.Spares || timed && offset.Abs() > fact.Within) {
		return "", false
	}
	values := map[string]string{}
	if timed && offset >= 0 {
		values["offset"] = duration(offset) + " after"
	} else if timed {
		values["offset"] = duration(-offset) + " before"
	}
	if fact.Regexp != nil {
		found := fact.Regexp.FindStringSubmatch(quote.Masked(l.Statement))
		if found == nil {
			return "", false
		}
		for i, name := range fact.Regexp.SubexpNames() {
			values[name] = c.value(name, found[i], cause)
		}
	}
	ok = true
	return placeholder.ReplaceAllStringFunc(fact.Says, func(name string) string {
		value := values[strings.Trim(name, "{}")]
		ok = ok && value != ""
		return value
	}), ok
}

// value returns "" for what cannot be worked out.
func (c *court) value(name, text string, cause *scan.Line) string {
	switch name {
	case "list":
		return strconv.Itoa(len(listItem.FindAllString(text, -1)))
	case "epoch": // only a time with its zone can be set against it
		since, err := time.ParseDuration(text + "s")
		if age := c.timeOf(cause).Sub(time.Unix(0, 0).Add(since)); err == nil && cause.Stamp().Zone != nil && age > 0 {
			return duration(age)
		}
		return ""
	}
	return text
}
