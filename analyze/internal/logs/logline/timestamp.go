// Package logline parses a single line of a log: its timestamp, level, rank, request id, exception and engine
// statistics. It recognizes these parts wherever they stand, not whole formats, so any prefix may come first.
package logline

import (
	"regexp"
	"strconv"
	"strings"
	"time"
)

// maxPrefixSize is how far into a line its own timestamp and level can be.
const maxPrefixSize = 200

// Timestamp is a time as a log wrote it, which may lack the year or the zone. The zero value means no time.
type Timestamp struct {
	// Year is 0 if it was left out.
	Year, Month, Day int
	TimeOfDay        time.Duration
	// Zone is nil if it was left out.
	Zone *time.Location
}

// Known reports whether the line had a timestamp.
func (s Timestamp) Known() bool { return s.Month != 0 }

// Resolve returns the time, assuming the given year and zone where the timestamp has none.
func (s Timestamp) Resolve(year int, zone *time.Location) time.Time {
	if s.Year != 0 {
		year = s.Year
	}
	if s.Zone != nil {
		zone = s.Zone
	}
	seconds, nanoseconds := int(s.TimeOfDay/time.Second), int(s.TimeOfDay%time.Second)
	return time.Date(year, time.Month(s.Month), s.Day, 0, 0, seconds, nanoseconds, zone)
}

// isTimeOfDayAt reports whether offset i of a line is the first colon of a time such as 09:10:11.
func isTimeOfDayAt(line []byte, i int) bool {
	return line[i] == ':' && line[i+3] == ':' && isDigit(line[i-1]) && isDigit(line[i+2]) && isDigit(line[i+5])
}

// CountTimesOfDay returns how many times of day a line has near its start.
// A container runtime adds one to the program's own.
func CountTimesOfDay(line []byte) (count int) {
	for i := 2; i+5 < min(len(line), maxPrefixSize); i++ {
		if isTimeOfDayAt(line, i) {
			count++
			i += len(":00:00")
		}
	}
	return count
}

// HasTimeOfDay reports whether a line has a time of day near its start. It is much faster than ParseTimestamp.
func HasTimeOfDay(line []byte) bool {
	for i := 2; i+5 < min(len(line), maxPrefixSize); i++ {
		if isTimeOfDayAt(line, i) {
			return true
		}
	}
	return false
}

const monthNames = "JanFebMarAprMayJunJulAugSepOctNovDec"

var (
	timeOfDayPattern = regexp.MustCompile(`(?P<hour>[01]\d|2[0-3]):(?P<minute>[0-5]\d):(?P<second>[0-5]\d)` +
		`(?:[.,](?P<fraction>\d{1,9})(?:\.(?P<micros>\d{3}))?)?` +
		`(?:(?P<utc>Z)\b| ?(?P<zoneHours>[+-](?:0\d|1[0-4])):?(?P<zoneMinutes>[034][05])\b| (?P<year>\d{4})\])?`)
	// Each of the datePatterns ends where the time of day begins.
	datePatterns = []*regexp.Regexp{
		regexp.MustCompile(`(?P<year>\d{4})[-/.]?(?P<month>\d\d)[-/.]?(?P<day>\d\d)[ T_-]{0,2}$`),
		regexp.MustCompile(`(?P<month>\d\d)/(?P<day>\d\d)/(?P<year>\d{4})[ -]$`),
		regexp.MustCompile(`(?P<day>\d\d)/(?P<name>[A-Z][a-z]{2})/(?P<year>\d{4})[: ]$`),
		regexp.MustCompile(`(?P<name>[A-Z][a-z]{2}) +(?P<day>\d\d?) $`),
		regexp.MustCompile(`(?P<month>\d\d)[-/](?P<day>\d\d) ?$`),
		regexp.MustCompile(`\b[IWEF](?P<month>\d\d?)(?P<day>\d\d) $`),
	}
)

// ParseTimestamp returns the first timestamp in a line. If a container runtime added one, that is the first,
// and it is also the most complete.
func ParseTimestamp(line string) Timestamp {
	const maxTimestampSize = 40
	prefix := line[:min(len(line), maxPrefixSize+maxTimestampSize)]
	if timestamp := firstTimestamp(prefix); timestamp.Known() {
		return timestamp
	}
	return firstTimestamp(repairDigits(prefix))
}

// firstTimestamp returns the first time of day in a text that has a date before it.
func firstTimestamp(text string) Timestamp {
	const maxTries, maxDateSize = 3, 16
	for _, at := range timeOfDayPattern.FindAllStringSubmatchIndex(text, maxTries) {
		timestamp := parseTrailingDate(text[max(at[0]-maxDateSize, 0):at[0]])
		if !timestamp.Known() {
			continue
		}
		group := func(name string) string {
			i := timeOfDayPattern.SubexpIndex(name)
			return text[max(at[2*i], 0):max(at[2*i+1], 0)]
		}
		seconds := intOrZero(group("hour"))*3600 + intOrZero(group("minute"))*60 + intOrZero(group("second"))
		decimals := group("fraction") + group("micros") + "000000000"
		timestamp.TimeOfDay = time.Duration(seconds)*time.Second + time.Duration(intOrZero(decimals[:9]))
		switch hours := group("zoneHours"); {
		case group("utc") != "":
			timestamp.Zone = time.UTC
		case hours != "":
			sign := hours[:1]
			timestamp.Zone = time.FixedZone("", intOrZero(hours)*3600+intOrZero(sign+group("zoneMinutes"))*60)
		case group("year") != "": // dmesg -T writes the year after the time.
			timestamp.Year = intOrZero(group("year"))
		}
		return timestamp
	}
	return Timestamp{}
}

// parseTrailingDate returns the date with which a text ends, or the zero value.
func parseTrailingDate(text string) Timestamp {
	const minYear, maxYear = 1970, 2199 // Other numbers are ids that only look like dates.
	for _, pattern := range datePatterns {
		groups := pattern.FindStringSubmatch(text)
		if groups == nil {
			continue
		}
		group := func(name string) string {
			if i := pattern.SubexpIndex(name); i > 0 {
				return groups[i]
			}
			return ""
		}
		date := Timestamp{
			Year:  intOrZero(group("year")),
			Month: intOrZero(group("month")),
			Day:   intOrZero(group("day")),
		}
		if at := strings.Index(monthNames, group("name")); group("name") != "" && at >= 0 {
			date.Month = at/3 + 1
		}
		isValidDay := date.Month >= 1 && date.Month <= 12 && date.Day >= 1 && date.Day <= 31
		isValidYear := date.Year == 0 || date.Year >= minYear && date.Year <= maxYear
		if isValidDay && isValidYear {
			return date
		}
	}
	return Timestamp{}
}

// intOrZero parses a group of a pattern, which is empty if the line lacks that part.
func intOrZero(text string) int {
	n, _ := strconv.Atoi(text)
	return n
}
