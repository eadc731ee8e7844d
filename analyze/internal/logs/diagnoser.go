// Package logs diagnoses failures from the logs of inference servers and their clients.
//
// A log passes through the packages below this one, in this order:
//
//   - block splits it into blocks of plain UTF-8, and prompt masks the prompts and answers in them.
//   - phrase finds the phrases of all rules at once, and rules decides which lines match.
//   - scan keeps a small summary of the log, using logline to parse single lines.
//   - rootcause compares the summaries of all logs, and chooses the root cause.
//   - sanitize masks the secrets in the lines that are shown.
//
// This package adds what could not be read, places the evidence on a trace's timeline, and writes the text report.
package logs

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/analyze/internal/logs/block"
	"github.com/kernelight/kernelight/analyze/internal/logs/rootcause"
	"github.com/kernelight/kernelight/analyze/internal/logs/rules"
	"github.com/kernelight/kernelight/analyze/internal/logs/scan"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/internal/redact"
	"github.com/kernelight/kernelight/internal/textio"
)

// These are the ids of the findings that come from no rule.
var (
	UnknownCause = rootcause.UnknownCause
	LogNotRead   = finding.Register("log-not-read", "diagnose",
		"A log could not be read in full, so it may hold a failure that was missed.")
	MaskedError = finding.Register("masked-error", "diagnose",
		"A line reads like a failure, but was masked because it may be part of a prompt or an answer.")
)

// ErrNotText is returned for a binary file.
var ErrNotText = block.ErrNotText

// These are the values of Diagnosis.Status.
const (
	statusHealthy     = "healthy"
	statusExplained   = "explained"
	statusUnexplained = "unexplained"
	statusIncomplete  = "incomplete"
)

// These values of Evidence.Role come in addition to those of package rootcause.
const (
	// roleUnread marks evidence that names a log, and no line of it.
	roleUnread = "unread"
	// roleMasked marks a line whose text is withheld.
	roleMasked = "masked"
)

// Diagnosis is the result of a Diagnoser. analyze.Diagnosis is its public form, and describes the fields.
type Diagnosis struct {
	Status          string
	RootCause       *finding.Finding
	Findings        []finding.Finding
	Survived        []finding.Evidence
	Logs            []Log
	Unread, Skipped []OmittedFile
	Caveats         []string
}

// Log is the name and size of a log that was read.
type Log struct {
	File         string
	Lines, Bytes int64
}

// OmittedFile is a file that a diagnosis does not cover, or covers only in part.
type OmittedFile struct{ File, Reason string }

// Diagnoser keeps a summary of each log that it has read. It is not safe for concurrent use.
type Diagnoser struct {
	// Encoding names the encoding of the logs that have no byte order mark. Empty means UTF-8.
	Encoding string

	rules           *rules.Set
	logs            []*scan.Summary
	unread, skipped []OmittedFile
}

// NewDiagnoser loads the built-in rules and those in the user's files, and checks the examples of the latter.
func NewDiagnoser(ctx context.Context, ruleFiles ...string) (*Diagnoser, error) {
	ruleSet, err := rules.Load(ruleFiles...)
	if err != nil {
		return nil, err
	}
	for _, rule := range ruleSet.Rules {
		if rule.UserFile == "" {
			continue
		}
		if err := rootcause.CheckExamples(ctx, ruleSet, rule); err != nil {
			return nil, fmt.Errorf("%s: %w", rule.UserFile, err)
		}
	}
	return &Diagnoser{rules: ruleSet}, nil
}

// BuiltInCauses returns the id and the meaning of each built-in rule that can be a finding.
func BuiltInCauses() ([]finding.Definition, error) {
	ruleSet, err := rules.Load()
	if err != nil {
		return nil, err
	}
	var definitions []finding.Definition
	for _, rule := range ruleSet.Rules {
		if rule.Kind == rules.Cause {
			meaning := "The logs show that " + rule.Summary + "."
			if strings.Contains(rule.Summary, "the logs show") {
				meaning = strings.ToUpper(rule.Summary[:1]) + rule.Summary[1:] + "."
			}
			definitions = append(definitions, finding.Definition{ID: rule.ID, Source: "diagnose", Meaning: meaning})
		}
	}
	return definitions, nil
}

// Read summarizes a log. If reading fails part of the way, the log counts that far and is listed as unread.
func (d *Diagnoser) Read(ctx context.Context, name string, log io.Reader) error {
	summary, err := scan.Read(ctx, d.rules, name, log, d.Encoding)
	if err == nil {
		d.logs = append(d.logs, summary)
	}
	return err
}

// NoteUnread records that a log could not be read.
func (d *Diagnoser) NoteUnread(name string, reason error) {
	d.unread = append(d.unread, OmittedFile{name, reason.Error()})
}

// NoteSkipped records that a file was not read, because it is not a log.
func (d *Diagnoser) NoteSkipped(name, reason string) {
	d.skipped = append(d.skipped, OmittedFile{name, reason})
}

// Reset forgets all logs, and keeps the rules.
func (d *Diagnoser) Reset() {
	d.logs = nil
	d.unread = nil
	d.skipped = nil
}

// Diagnose returns what the logs that have been read show.
func (d *Diagnoser) Diagnose() *Diagnosis { return d.diagnose(rootcause.TimeRange{}) }

// diagnose is Diagnose for logs that are known to be from about the given time, unless that is zero.
func (d *Diagnoser) diagnose(during rootcause.TimeRange) *Diagnosis {
	result := rootcause.Find(d.rules, d.logs, during)
	diagnosis := &Diagnosis{
		Status:    statusHealthy,
		RootCause: result.Root,
		Survived:  result.Survived,
		Unread:    slices.Clone(d.unread),
		Skipped:   slices.Clone(d.skipped),
		Caveats:   result.Assumptions,
	}
	switch {
	case result.Root != nil:
		diagnosis.Status = statusExplained
		diagnosis.Findings = []finding.Finding{*result.Root}
	case result.Unknown != nil:
		diagnosis.Status = statusUnexplained
		diagnosis.Findings = []finding.Finding{*result.Unknown}
	}
	diagnosis.Findings = append(diagnosis.Findings, result.Others...)
	for _, log := range d.logs {
		diagnosis.addLog(log, d.Encoding != "")
	}
	slices.SortStableFunc(diagnosis.Logs, func(a, b Log) int { return strings.Compare(a.File, b.File) })

	findingsBefore := len(diagnosis.Findings)
	if masked := maskedErrorFinding(d.logs); len(masked.Evidence) > 0 && diagnosis.RootCause == nil {
		diagnosis.Findings = append(diagnosis.Findings, masked)
	}
	if len(diagnosis.Unread) > 0 {
		diagnosis.Findings = append(diagnosis.Findings, logNotReadFinding(diagnosis.Unread))
	}
	mayHideFailure := len(diagnosis.Findings) > findingsBefore
	if diagnosis.Status == statusHealthy && mayHideFailure {
		diagnosis.Status = statusIncomplete
	}
	return diagnosis
}

// addLog lists a log, with a caveat for any part of it that could not be read.
//
// Invalid UTF-8 always gets a caveat. If more than stray bytes are invalid and no failure was found, the failure may be
// in those words, so the log also counts as unread. A user who has named the encoding has settled that question.
func (d *Diagnosis) addLog(log *scan.Summary, isEncodingNamed bool) {
	d.Logs = append(d.Logs, Log{File: log.Name, Lines: log.Lines, Bytes: log.Bytes})
	if log.ReadError != nil {
		reason := fmt.Sprintf("could be read only to line %d: %v", log.Lines, log.ReadError)
		d.Unread = append(d.Unread, OmittedFile{log.Name, reason})
		d.Caveats = append(d.Caveats, log.Name+" "+reason+".")
	}
	if log.Invalid.FirstLine == 0 {
		return
	}
	problem := fmt.Sprint("has bytes that are not valid UTF-8, first in line ", log.Invalid.FirstLine)
	mayHideFailure := log.Invalid.HasUnreadableLine && !isEncodingNamed && d.Status == statusHealthy
	if mayHideFailure && log.ReadError == nil {
		reason := problem + "; " + textio.EncodingAdvice + ", or pass --encoding utf-8 to ignore those bytes"
		d.Unread = append(d.Unread, OmittedFile{log.Name, reason})
	} else {
		d.Caveats = append(d.Caveats, log.Name+" "+problem+"; if it is not UTF-8, "+textio.EncodingAdvice+".")
	}
}

// logNotReadFinding lists the logs that could not be read in full.
func logNotReadFinding(unread []OmittedFile) finding.Finding {
	f := finding.Finding{
		ID:       LogNotRead,
		Severity: finding.Warning,
		Summary:  format.CountOf(len(unread), "log", "logs") + " could not be read in full, and may hold a failure",
		Advice:   "Make each one readable, or name only the other logs, and run this again.",
	}
	for _, log := range unread {
		evidence := finding.Evidence{File: log.File, Text: format.Printable(log.Reason), Role: roleUnread}
		f.Evidence = append(f.Evidence, evidence)
	}
	return f
}

// maskedErrorFinding points to each log's first masked line that may be a failure. It has no evidence if none has one.
func maskedErrorFinding(logs []*scan.Summary) finding.Finding {
	f := finding.Finding{
		ID:       MaskedError,
		Severity: finding.Warning,
		Summary:  "a line reads like a failure, but may be part of a prompt or an answer, so it is masked",
		Advice:   "Open the log at that line. Logging prompts in quotes would show where each one ends.",
	}
	for _, log := range logs {
		if log.MaskedErrorLine > 0 {
			line := finding.Evidence{File: log.Name, Line: log.MaskedErrorLine, Text: redact.Masked, Role: roleMasked}
			f.Evidence = append(f.Evidence, line)
		}
	}
	slices.SortStableFunc(f.Evidence, func(a, b finding.Evidence) int { return strings.Compare(a.File, b.File) })
	return f
}
