// Package rootcause compares the summaries of some logs, and says what went wrong first and what only followed.
package rootcause

import (
	"slices"
	"strings"
	"time"

	"github.com/kernelight/kernelight/analyze/internal/logs/rules"
	"github.com/kernelight/kernelight/analyze/internal/logs/scan"
	"github.com/kernelight/kernelight/internal/finding"
)

// Result is the conclusion from some logs. If both Root and Unknown are nil, the logs show no failure.
type Result struct {
	// Root is the root cause, if a rule explains the failure.
	Root *finding.Finding
	// Unknown is set if something failed and no rule explains it.
	Unknown *finding.Finding
	// Others holds the further causes that are not results of the root cause.
	Others []finding.Finding
	// Survived holds a few lines that look bad in logs with no failure, so that nobody wonders whether they were seen.
	Survived []finding.Evidence
	// Assumptions says what had to be assumed about the logs' clocks.
	Assumptions []string
}

// These are the values of Finding.Certainty.
const (
	// Proven means that a line states the cause.
	Proven = "proven"
	// Suggested means that the cause is inferred, or that its line has other causes too.
	Suggested = "suggested"
)

// These are the values of Evidence.Role.
const (
	RoleCause        = "cause"
	RoleFact         = "fact"
	RoleConsequence  = "consequence"
	RoleRedHerring   = "red-herring"
	RoleFirstError   = "first-error"
	RoleLaterError   = "later-error"
	RoleLastProgress = "last-progress"
	RoleRare         = "rare"
)

// TimeRange is a range of wall-clock time. Its zero value means that the time is unknown.
type TimeRange struct{ Start, End time.Time }

// diagnoser holds all that is known while the root cause is chosen.
type diagnoser struct {
	rules *rules.Set
	logs  []*scan.Summary
	clock
	// causes holds the rules of kind Cause that were found, and symptoms holds all other rules that were found.
	// Both are in order of time.
	causes, symptoms []*candidate
}

// Find returns the root cause that some logs show. The result does not depend on the order of the logs.
// If the logs were written while a trace was recorded, during is its time, which helps to date the lines.
func Find(ruleSet *rules.Set, logs []*scan.Summary, during TimeRange) Result {
	d := &diagnoser{rules: ruleSet, logs: slices.Clone(logs)}
	slices.SortStableFunc(d.logs, func(a, b *scan.Summary) int { return strings.Compare(a.Name, b.Name) })
	result := Result{Assumptions: d.alignClocks(during)}
	d.collectCandidates()
	root := d.chooseRoot()
	if root != nil {
		result.Root = new(d.rootFinding(root))
	} else {
		result.Unknown = d.unknownCauseFinding()
	}
	for _, cause := range d.causes {
		isPartOfRoot := cause == root || root != nil && d.isShownAsResult(cause, root)
		if !isPartOfRoot && !d.isRedundant(cause, root) {
			result.Others = append(result.Others, d.causeFinding(cause, d.causeCitations(cause)))
		}
	}
	if root == nil && result.Unknown == nil {
		result.Survived = d.toEvidence(d.survivedLines())
	}
	return result
}

// hasProgram reports whether a program wrote any of the logs.
func (d *diagnoser) hasProgram(program *rules.Sign) bool {
	return slices.ContainsFunc(d.logs, func(log *scan.Summary) bool { return log.Matches[program] != nil })
}

// adviceFor returns a rule's general advice and checks, with those for the programs that wrote the logs.
// If no program is recognized, it gives the advice for the two most common engines.
func (d *diagnoser) adviceFor(rule *rules.Rule) (advice string, checks []string) {
	sentences := []string{rule.Advice[rules.AnyProgram]}
	checks = slices.Clone(rule.Checks[rules.AnyProgram])
	isAnyProgramKnown := slices.ContainsFunc(d.rules.Programs, d.hasProgram)
	for _, program := range d.rules.Programs {
		isInLogs := d.hasProgram(program)
		if isInLogs {
			checks = append(slices.Clone(rule.Checks[program.Name]), checks...)
		}
		isDefault := !isAnyProgramKnown && (program.Name == "vllm" || program.Name == "sglang")
		if text := rule.Advice[program.Name]; text != "" && (isInLogs || isDefault) {
			sentences = append(sentences, program.Note+": "+text)
		}
	}
	return strings.TrimSpace(strings.Join(sentences, " ")), checks
}
