package load

import (
	"slices"
	"testing"
	"time"

	"github.com/kernelight/kernelight/internal/finding"
)

func TestAnswersThatCameAtOnceWarnUnlessAPauseExplainsThem(t *testing.T) {
	t.Parallel()
	const ms = time.Millisecond
	fast := readAnswer(t, slices.Concat(chunks(1, 1, 24*ms), chunks(15, 1, ms)), false)
	slow := readAnswer(t, slices.Concat(chunks(1, 1, 24*ms), chunks(15, 1, 20*ms)), false)
	atOnce := readAnswer(t, slices.Concat(chunks(1, 1, 40*ms), chunks(15, 1, 0)), false)
	oneBody := atOnce
	oneBody.unstreamed = true
	const pause, proxy = "a brief pause", "a proxy may buffer"
	for name, c := range map[string]struct {
		streamed, other Result
		others          int // It is how many of the eight answers are the other kind.
		wantSeverity    finding.Severity
		wantAdvice      string
	}{
		"one of a fast server's":          {fast, atOnce, 1, finding.Info, pause},
		"three of a fast server's":        {fast, atOnce, 3, finding.Info, pause},
		"half of a fast server's":         {fast, atOnce, 4, finding.Warning, proxy},
		"all":                             {fast, atOnce, 8, finding.Warning, proxy},
		"one that a pause cannot cover":   {slow, atOnce, 1, finding.Warning, proxy},
		"one that was not sent as events": {fast, oneBody, 1, finding.Warning, proxy},
	} {
		results := slices.Repeat([]Result{c.streamed}, 8-c.others)
		results = append(results, slices.Repeat([]Result{c.other}, c.others)...)
		runs := []*levelRun{{results: results}}
		checks := validityChecks(runs)
		index := slices.IndexFunc(checks, func(check validityCheck) bool { return check.id == unstreamedAnswers })
		got := checks[index].run(runs, make([]LevelReport, 1))
		wantEqual(t, name+": pieces of evidence", len(got.Evidence), 1)
		wantEqual(t, name+": severity", got.Severity, c.wantSeverity)
		wantContains(t, name+": the advice", got.Advice, c.wantAdvice)
	}
}
