// Package record reads what a single line of a log says of itself: its time, level,
// rank, request and figures. It knows no formats, only their parts, so any prefix may come first.
package record

import (
	"regexp"
	"strconv"
	"strings"
	"time"

	"golang.org/x/text/width"
)

// headSize is how far into a line its own time and level can be.
const headSize = 200

// Stamp is a time as it was written. The zero value is none.
type Stamp struct {
	Year, Month, Day int // Year is 0 if it was left out
	Clock            time.Duration
	Zone             *time.Location // nil if it was left out
}

// Known reports whether there was a time.
func (s Stamp) Known() bool { return s.Month != 0 }

// In returns the time, with the year and zone to assume where it has none.
func (s Stamp) In(year int, zone *time.Location) time.Time {
	if s.Year != 0 {
		year = s.Year
	}
	if s.Zone != nil {
		zone = s.Zone
	}
	return time.Date(year, time.Month(s.Month), s.Day, 0, 0, int(s.Clock/time.Second), int(s.Clock%time.Second), zone)
}

func isDigit(c byte) bool { return c >= '0' && c <= '9' }

func isClockAt(line []byte, i int) bool {
	return line[i] == ':' && line[i+3] == ':' && isDigit(line[i-1]) && isDigit(line[i+2]) && isDigit(line[i+5])
}

// CountClocks returns how many times of day a line has near its start. A container's runtime adds one to the program's.
func CountClocks(line []byte) (clocks int) {
	for i := 2; i+5 < min(len(line), headSize); i++ {
		if isClockAt(line, i) {
			clocks++
			i += len(":00:00")
		}
	}
	return clocks
}

// HasClock quickly reports whether a line has a time of day near its start.
func HasClock(line []byte) bool {
	for i := 2; i+5 < min(len(line), headSize); i++ {
		if isClockAt(line, i) {
			return true
		}
	}
	return false
}

const months = "JanFebMarAprMayJunJulAugSepOctNovDec"

var (
	clock = regexp.MustCompile(
		`([01]\d|2[0-3]):([0-5]\d):([0-5]\d)(?:[.,](\d{1,9})(?:\.(\d{3}))?)?(?:(Z)\b| ?([+-](?:0\d|1[0-4])):?([034][05])\b| (\d{4})\])?`,
	)
	// Each of these ends where the clock begins.
	dates = []*regexp.Regexp{
		regexp.MustCompile(`(?P<year>\d{4})[-/.]?(?P<month>\d\d)[-/.]?(?P<day>\d\d)[ T_-]{0,2}$`),
		regexp.MustCompile(`(?P<month>\d\d)/(?P<day>\d\d)/(?P<year>\d{4})[ -]$`),
		regexp.MustCompile(`(?P<day>\d\d)/(?P<name>[A-Z][a-z]{2})/(?P<year>\d{4})[: ]$`),
		regexp.MustCompile(`(?P<name>[A-Z][a-z]{2}) +(?P<day>\d\d?) $`),
		regexp.MustCompile(`(?P<month>\d\d)[-/](?P<day>\d\d) ?$`),
		regexp.MustCompile(`\b[IWEF](?P<month>\d\d?)(?P<day>\d\d) $`),
	}
	misreadNumber  = regexp.MustCompile(`[\dOoIl]*\d[\dOoIl]*|\b[OIl]{2}\b`)
	misreadDigits  = strings.NewReplacer("O", "0", "o", "0", "I", "1", "l", "1")
	cornerBrackets = strings.NewReplacer("【", "[", "】", "]")
)

// MendNumbers restores the digits that were read as letters.
func MendNumbers(text string) string {
	return misreadNumber.ReplaceAllStringFunc(text, misreadDigits.Replace)
}

// Mend undoes the damage that a pattern would trip on: full-width forms, and digits read as letters.
func Mend(text string) string { return MendNumbers(width.Fold.String(cornerBrackets.Replace(text))) }

// StampOf returns the first time in a line: a container runtime's, if there is one, which is the fullest.
func StampOf(line string) Stamp {
	head := line[:min(len(line), headSize+40)]
	if stamp := firstStamp(head); stamp.Known() {
		return stamp
	}
	return firstStamp(MendNumbers(head))
}

func firstStamp(head string) Stamp {
	for _, at := range clock.FindAllStringSubmatchIndex(head, 3) {
		part := func(i int) string { return head[max(at[2*i], 0):max(at[2*i+1], 0)] }
		stamp := dateOf(head[max(at[0]-16, 0):at[0]])
		if !stamp.Known() {
			continue
		}
		seconds := number(part(1))*3600 + number(part(2))*60 + number(part(3))
		stamp.Clock = time.Duration(seconds)*time.Second + time.Duration(number((part(4) + part(5) + "000000000")[:9]))
		switch {
		case part(6) != "":
			stamp.Zone = time.UTC
		case part(7) != "":
			stamp.Zone = time.FixedZone("", number(part(7))*3600+number(part(7)[:1]+part(8))*60)
		case part(9) != "":
			stamp.Year = number(part(9))
		}
		return stamp
	}
	return Stamp{}
}

func dateOf(before string) Stamp {
	for _, date := range dates {
		found := date.FindStringSubmatch(before)
		if found == nil {
			continue
		}
		part := func(name string) string {
			if i := date.SubexpIndex(name); i > 0 {
				return found[i]
			}
			return ""
		}
		s := Stamp{Year: number(part("year")), Month: number(part("month")), Day: number(part("day"))}
		if at := strings.Index(months, part("name")); part("name") != "" && at >= 0 {
			s.Month = at/3 + 1
		}
		if s.Month >= 1 && s.Month <= 12 && s.Day >= 1 && s.Day <= 31 &&
			(s.Year == 0 || s.Year >= 1970 && s.Year < 2200) {
			return s
		}
	}
	return Stamp{}
}

func number(text string) int {
	n, _ := strconv.Atoi(text) // 0 for a part that is missing
	return n
}
