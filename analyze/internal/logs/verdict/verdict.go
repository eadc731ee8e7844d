// Package verdict weighs what was seen in some logs, and says what went wrong first.
package verdict

import (
	"slices"
	"strings"
	"time"

	"github.com/kernelight/kernelight/analyze/internal/logs/rules"
	"github.com/kernelight/kernelight/analyze/internal/logs/scan"
	"github.com/kernelight/kernelight/trace"
)

// Verdict is the conclusion. With neither Root nor Unknown, the logs are healthy.
type Verdict struct {
	Root, Unknown *Finding
	// Others are what else was found, and is no mere result of the root.
	Others []*Finding
	// Survived is what looked bad in healthy logs, so that nobody wonders whether it was seen.
	Survived []Link
	// Assumptions are what had to be assumed of the logs' clocks.
	Assumptions []string
}

// Finding is a cause with its chain.
type Finding struct {
	ID, Severity, Summary, Advice string
	Certainty                     string // "" if it names no cause
	Rank                          trace.Optional
	Links                         []Link
	Checks                        []string
}

// A cause is proven by a line that says so, or else suggested.
const (
	Proven    = "proven"
	Suggested = "suggested"
)

// The parts that a line can play in a finding.
const (
	Cause        = "cause"
	Fact         = "fact"
	Consequence  = "consequence"
	RedHerring   = "red-herring"
	FirstError   = "first-error"
	LaterError   = "later-error"
	LastProgress = "last-progress"
	Rare         = "rare"
)

// Link is one line of a finding, which may stand for many like it.
type Link struct {
	*scan.Line
	Role, Note string
	Count      int64
	Time       time.Time // zero if it is unknown
}

// Span is when the logs are known to be from, if there is any such time.
type Span struct{ Start, End time.Time }

// court holds all that is known while a verdict is reached.
type court struct {
	book *rules.Book
	logs []*scan.Digest
	clocks
	// candidates are the causes that were seen, and symptoms the rest of what rules know.
	candidates, symptoms []*candidate
}

// Reach gives the same verdict whatever the order of the logs.
func Reach(book *rules.Book, logs []*scan.Digest, during Span) Verdict {
	c := &court{book: book, logs: slices.Clone(logs)}
	slices.SortStableFunc(c.logs, func(a, b *scan.Digest) int { return strings.Compare(a.Name, b.Name) })
	v := Verdict{Assumptions: c.setClocks(during)}
	c.gather()
	root := c.chooseRoot()
	if root != nil {
		v.Root = c.explain(root)
	} else {
		v.Unknown = c.describeUnknown()
	}
	for _, other := range c.candidates {
		if other != root && (root == nil || !c.follows(other, root)) && !c.isMereResult(other, root) {
			v.Others = append(v.Others, c.describe(other))
		}
	}
	if root == nil && v.Unknown == nil {
		v.Survived = c.survived()
	}
	c.addTimes(v.Survived)
	for _, f := range append([]*Finding{v.Root, v.Unknown}, v.Others...) {
		if f != nil {
			c.addTimes(f.Links)
		}
	}
	return v
}

func (c *court) addTimes(links []Link) {
	for i := range links {
		links[i].Time = c.timeOf(links[i].Line)
	}
}

// uses reports whether a program wrote any of the logs.
func (c *court) uses(program *rules.Sign) bool {
	return slices.ContainsFunc(c.logs, func(log *scan.Digest) bool { return log.Seen[program] != nil })
}

// advise gives the settings of the programs that are in the logs.
func (c *court) advise(rule *rules.Rule) (advice string, checks []string) {
	parts, checks := []string{rule.Advice["all"]}, slices.Clone(rule.Checks["all"])
	anyKnown := slices.ContainsFunc(c.book.Programs, c.uses)
	for _, program := range c.book.Programs {
		if c.uses(program) {
			checks = append(slices.Clone(rule.Checks[program.Name]), checks...)
		}
		if text := rule.Advice[program.Name]; text != "" &&
			(c.uses(program) || !anyKnown && (program.Name == "vllm" || program.Name == "sglang")) {
			parts = append(parts, program.Says+": "+text)
		}
	}
	return strings.TrimSpace(strings.Join(parts, " ")), checks
}
