package logline

import (
	"regexp"
	"strings"
	"time"

	"github.com/kernelight/kernelight/trace"
)

// rankPatterns are in order of trust: a global rank comes before an index within a parallel group.
var rankPatterns = []*regexp.Regexp{
	regexp.MustCompile(`(?i)\[rank ?(\d{1,5})\]`),
	regexp.MustCompile(`(?i)(?:worker rank[= ]|RankID:|global rank[-= ]|\bRank )(\d{1,5})` +
		`(?:\]|\)| pid| Execute| scheduler)`),
	regexp.MustCompile(`[_ ]TP(\d{1,5})(?:[_ ][A-Z_]+\d+)*(?:\]| pid)`),
	regexp.MustCompile(`[_ ]PP(\d{1,5})(?:[_ ][A-Z_]+\d+)*(?:\]| pid)`),
	regexp.MustCompile(`Worker[_ ]DP(\d{1,5})(?:[_ ][A-Z_]+\d+)* pid`),
	regexp.MustCompile(`\bERROR .* rank=(\d{1,5}) `),
}

// ParseRank returns the rank that wrote a line, if the line says.
func ParseRank(line string) trace.Optional {
	const maxLabelSize = 60
	prefix := line[:min(len(line), maxPrefixSize+maxLabelSize)]
	for _, pattern := range rankPatterns {
		if groups := pattern.FindStringSubmatch(prefix); groups != nil {
			return trace.Some(int64(intOrZero(groups[1])))
		}
	}
	return trace.Optional{}
}

var (
	ncclPrefixPattern = regexp.MustCompile(`([\w.-]+:\d+):\d+ (\[\d+\]) `)
	ncclRankPattern   = regexp.MustCompile(`\brank (\d{1,5}) n[rR]anks (\d{1,5})`)
)

// ParseNCCLProcess returns a key made of the host, process id and device in the prefix of a line that NCCL wrote.
// It returns "" for any other line.
func ParseNCCLProcess(line string) string {
	if groups := ncclPrefixPattern.FindStringSubmatch(line[:min(len(line), maxPrefixSize)]); groups != nil {
		return groups[1] + groups[2]
	}
	return ""
}

// ParseNCCLRank reads the line in which NCCL announces a communicator. For any other line, size is 0.
func ParseNCCLRank(line string) (rank, size int) {
	if groups := ncclRankPattern.FindStringSubmatch(line); groups != nil {
		return intOrZero(groups[1]), intOrZero(groups[2])
	}
	return 0, 0
}

var requestIDPattern = regexp.MustCompile(
	`(?i)\b(?:req(?:uest)?(?:\(s\))?(?:[_ ]?id)?|rid|id)["']?[=: ]+["']?([\w-]{12,80})`)

// ParseRequestID returns the id of the request that a line is about, or "". An id has a digit, unlike a long word.
func ParseRequestID(line string) string {
	const maxTries = 4
	for _, groups := range requestIDPattern.FindAllStringSubmatch(line, maxTries) {
		if strings.ContainsAny(groups[1], "0123456789") {
			return groups[1]
		}
	}
	return ""
}

var elapsedPattern = regexp.MustCompile(`(?i)\b(?:elapsed|duration|latency|took|cost|after|failed in)(?:[_ ]time)?` +
	`(?:_(ms|us|s))?["']?[=: ]+["']?(\d+(?:\.\d+)?)(?: ?(ms|µs|us|ns|s)\b)?`)

// ParseElapsed returns how long a line says that its request took. The unit may be in the field's name or follow
// the number.
func ParseElapsed(line string) (elapsed time.Duration, known bool) {
	groups := elapsedPattern.FindStringSubmatch(line)
	if groups == nil {
		return 0, false
	}
	unit := groups[1] + groups[3]
	if unit == "" {
		return 0, false
	}
	elapsed, err := time.ParseDuration(groups[2] + strings.ToLower(unit))
	return elapsed, err == nil
}

var reusedConnectionPattern = regexp.MustCompile(`(?i)reused\w*["']?[=: ]+true|idle connection`)

// MentionsReusedConnection reports whether a line says that its request was sent on a connection that had been idle.
func MentionsReusedConnection(line string) bool { return reusedConnectionPattern.MatchString(line) }
