package record

import (
	"regexp"
	"strings"
	"time"

	"github.com/kernelight/kernelight/trace"
)

// rankLabels are in order of trust: a global rank, then an index within a group.
var rankLabels = []*regexp.Regexp{
	regexp.MustCompile(`(?i)\[rank ?(\d{1,5})\]`),
	regexp.MustCompile(
		`(?i)(?:worker rank[= ]|RankID:|global rank[-= ]|\bRank )(\d{1,5})(?:\]|\)| pid| Execute| scheduler)`,
	),
	regexp.MustCompile(`[_ ]TP(\d{1,5})(?:[_ ][A-Z_]+\d+)*(?:\]| pid)`),
	regexp.MustCompile(`[_ ]PP(\d{1,5})(?:[_ ][A-Z_]+\d+)*(?:\]| pid)`),
	regexp.MustCompile(`Worker[_ ]DP(\d{1,5})(?:[_ ][A-Z_]+\d+)* pid`),
	regexp.MustCompile(`\bERROR .* rank=(\d{1,5}) `),
}

// RankOf returns the rank that wrote a line, if the line says.
func RankOf(line string) trace.Optional {
	for _, label := range rankLabels {
		if found := label.FindStringSubmatch(line[:min(len(line), headSize+60)]); found != nil {
			return trace.Some(int64(number(found[1])))
		}
	}
	return trace.Optional{}
}

var (
	ncclWriter = regexp.MustCompile(`([\w.-]+:\d+):\d+ (\[\d+\]) `)
	ncclRank   = regexp.MustCompile(`\brank (\d{1,5}) n[rR]anks (\d{1,5})`)
)

// NCCLWriter returns the host, process and device of one of NCCL's lines, or "".
func NCCLWriter(line string) string {
	if found := ncclWriter.FindStringSubmatch(line[:min(len(line), headSize)]); found != nil {
		return found[1] + found[2]
	}
	return ""
}

// NCCLRank reads the line in which NCCL announces a communicator. Its size is 0 for any other.
func NCCLRank(line string) (rank, size int) {
	if found := ncclRank.FindStringSubmatch(line); found != nil {
		return number(found[1]), number(found[2])
	}
	return 0, 0
}

var requestID = regexp.MustCompile(`(?i)\b(?:req(?:uest)?(?:\(s\))?(?:[_ ]?id)?|rid|id)["']?[=: ]+["']?([\w-]{12,80})`)

// RequestOf returns the id of the request that a line is about, or "".
func RequestOf(line string) string {
	for _, found := range requestID.FindAllStringSubmatch(line, 4) {
		if strings.ContainsAny(found[1], "0123456789") {
			return found[1]
		}
	}
	return ""
}

var elapsed = regexp.MustCompile(
	`(?i)\b(?:elapsed|duration|latency|took|cost|after|failed in)(?:[_ ]time)?(?:_(ms|us|s))?["']?[=: ]+["']?(\d+(?:\.\d+)?)(?: ?(ms|µs|us|ns|s)\b)?`,
)

// ElapsedOf returns how long a line says that its request took.
func ElapsedOf(line string) (took time.Duration, known bool) {
	found := elapsed.FindStringSubmatch(line)
	if found == nil || found[1]+found[3] == "" {
		return 0, false
	}
	took, err := time.ParseDuration(found[2] + strings.ToLower(found[1]+found[3]))
	return took, err == nil
}

var reused = regexp.MustCompile(`(?i)reused\w*["']?[=: ]+true|idle connection`)

// SaysReused reports whether a line says that its connection had been idle.
func SaysReused(line string) bool { return reused.MatchString(line) }
