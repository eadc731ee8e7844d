package analyze

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/analyze/internal/logs/block"
	"github.com/kernelight/kernelight/analyze/internal/logs/rules"
	"github.com/kernelight/kernelight/analyze/internal/logs/scan"
	"github.com/kernelight/kernelight/analyze/internal/logs/verdict"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/internal/redact"
)

// Diagnosis is what `kernelight diagnose` prints. docs/diagnose.md defines its fields.
type Diagnosis struct {
	// Status is "healthy", "explained" or "unexplained". It is "incomplete" where no failure
	// shows, but a log could not be read to its end, or a masked line may be a failure.
	Status    string           `json:"status"`
	RootCause *finding.Finding `json:"root_cause"`
	// Findings begin with the root cause, or with "unknown-cause".
	Findings []finding.Finding `json:"findings"`
	// Survived is a few of a healthy log's alarming lines.
	Survived []finding.Evidence `json:"survived"`
	Logs     []Log              `json:"logs"`
	// Unread are the logs that could not be read, or not to their end.
	Unread []LeftOut `json:"unread"`
	// Skipped are the files in a folder that are not logs.
	Skipped []LeftOut `json:"skipped"`
	// Caveats say what could not be read, and what was assumed.
	Caveats []string `json:"caveats"`
}

// LeftOut is a file that a diagnosis does not cover, or not wholly.
type LeftOut struct {
	File   string `json:"file"`
	Reason string `json:"reason"`
}

// LogNotRead is the id of the finding that lists a diagnosis's unread logs.
const LogNotRead = "log-not-read"

// MaskedError is the id of the finding that points to masked lines which may be failures.
const MaskedError = "masked-error"

// Log is one log that was read.
type Log struct {
	File  string `json:"file"`
	Lines int64  `json:"lines"`
	Bytes int64  `json:"bytes"` // once unpacked
}

// ErrNotALog is returned for a binary file.
var ErrNotALog = block.ErrNotText

// Diagnoser reads logs one after another, in bounded memory, and says what went wrong first.
// It is not safe for concurrent use.
type Diagnoser struct {
	book *rules.Book
	logs []*scan.Digest

	unread, skipped []LeftOut
}

// NewDiagnoser adds to the embedded rules those in some YAML files, and runs their examples.
func NewDiagnoser(ctx context.Context, ruleFiles ...string) (*Diagnoser, error) {
	book, err := rules.Load(ruleFiles...)
	if err != nil {
		return nil, err
	}
	for _, rule := range book.Rules {
		if rule.Source == "" {
			continue
		}
		if err := verdict.TryExamples(ctx, book, rule); err != nil {
			return nil, fmt.Errorf("%s: %w", rule.Source, err)
		}
	}
	return &Diagnoser{book: book}, nil
}

// Read takes in a log, which may be packed with gzip or zstd. One that fails
// part of the way counts that far, and is listed as unread instead of giving an error.
func (d *Diagnoser) Read(ctx context.Context, name string, log io.Reader) error {
	digest, err := scan.Read(ctx, d.book, name, log)
	if err == nil {
		d.logs = append(d.logs, digest)
	}
	return err
}

// NoteUnread records that a log could not be read, so that the diagnosis is not "healthy".
func (d *Diagnoser) NoteUnread(name string, why error) {
	d.unread = append(d.unread, LeftOut{name, why.Error()})
}

// NoteSkipped records that a file was passed over, since it is not a log.
func (d *Diagnoser) NoteSkipped(name, why string) { d.skipped = append(d.skipped, LeftOut{name, why}) }

// Reset forgets the logs that have been read, and keeps the rules.
func (d *Diagnoser) Reset() { d.logs, d.unread, d.skipped = nil, nil, nil }

// Diagnose weighs the logs that have been read.
func (d *Diagnoser) Diagnose() *Diagnosis { return d.diagnose(verdict.Span{}) }

func (d *Diagnoser) diagnose(during verdict.Span) *Diagnosis {
	v := verdict.Reach(d.book, d.logs, during)
	diagnosis := &Diagnosis{
		Status:   "healthy",
		Findings: []finding.Finding{},
		Survived: quoted(v.Survived),
		Logs:     []Log{},
		Caveats:  append([]string{}, v.Assumptions...),
	}
	switch {
	case v.Root != nil:
		root := logFinding(v.Root)
		diagnosis.Status, diagnosis.RootCause, diagnosis.Findings = "explained", &root, []finding.Finding{root}
	case v.Unknown != nil:
		diagnosis.Status, diagnosis.Findings = "unexplained", []finding.Finding{logFinding(v.Unknown)}
	}
	for _, other := range v.Others {
		diagnosis.Findings = append(diagnosis.Findings, logFinding(other))
	}
	diagnosis.Unread, diagnosis.Skipped = append([]LeftOut{}, d.unread...), append([]LeftOut{}, d.skipped...)
	for _, log := range d.logs {
		diagnosis.Logs = append(diagnosis.Logs, Log{log.Name, log.Lines, log.Bytes})
		if log.CutShort != nil {
			reason := fmt.Sprintf("could be read only to line %d: %v", log.Lines, log.CutShort)
			diagnosis.Unread = append(diagnosis.Unread, LeftOut{log.Name, reason})
			diagnosis.Caveats = append(diagnosis.Caveats, log.Name+" "+reason+".")
		}
	}
	masked := maskedErrorFinding(d.logs)
	isInDoubt := len(masked.Evidence) > 0 && diagnosis.RootCause == nil
	if isInDoubt {
		diagnosis.Findings = append(diagnosis.Findings, masked)
	}
	if len(diagnosis.Unread) > 0 {
		diagnosis.Findings = append(diagnosis.Findings, unreadFinding(diagnosis.Unread))
	}
	if diagnosis.Status == "healthy" && (isInDoubt || len(diagnosis.Unread) > 0) {
		diagnosis.Status = "incomplete"
	}
	slices.SortStableFunc(diagnosis.Logs, func(a, b Log) int { return strings.Compare(a.File, b.File) })
	return diagnosis
}

func unreadFinding(unread []LeftOut) finding.Finding {
	f := finding.Finding{
		ID:       LogNotRead,
		Severity: finding.Warning,
		Summary: format.CountOf(
			int64(len(unread)),
			"log",
			"logs",
		) + " could not be read in full, and may hold a failure",
		Advice: "Make each one readable, or name only the other logs, and run this again.",
	}
	for _, log := range unread {
		f.Evidence = append(
			f.Evidence,
			finding.Evidence{File: log.File, Text: format.Printable(log.Reason), Role: unreadRole},
		)
	}
	return f
}

func maskedErrorFinding(logs []*scan.Digest) finding.Finding {
	f := finding.Finding{
		ID: MaskedError, Severity: finding.Warning,
		Summary: "a line reads like a failure, but may be part of a prompt or an answer, so it is masked",
		Advice:  "Open the log at that line. Logging prompts in quotes would show where each one ends.",
	}
	for _, log := range logs {
		if log.MaskedError > 0 {
			line := finding.Evidence{File: log.Name, Line: log.MaskedError, Text: redact.Masked, Role: maskedRole}
			f.Evidence = append(f.Evidence, line)
		}
	}
	slices.SortStableFunc(f.Evidence, func(a, b finding.Evidence) int { return strings.Compare(a.File, b.File) })
	return f
}

func logFinding(f *verdict.Finding) finding.Finding {
	return finding.Finding{
		ID:        f.ID,
		Severity:  finding.Severity(f.Severity),
		Summary:   f.Summary,
		Evidence:  quoted(f.Links),
		Advice:    f.Advice,
		Rank:      f.Rank.Pointer(),
		Certainty: f.Certainty,
		Checks:    f.Checks,
	}
}

func quoted(links []verdict.Link) []finding.Evidence {
	evidence := make([]finding.Evidence, len(links))
	for i, link := range links {
		evidence[i] = finding.Evidence{
			File:  link.Log.Name,
			Line:  link.Number,
			Text:  link.Quote(),
			Role:  link.Role,
			Note:  link.Note,
			Count: link.Count,
			Rank:  link.Rank().Pointer(),
		}
		if !link.Time.IsZero() {
			evidence[i].StartNS = new(link.Time.UnixNano())
		}
	}
	return evidence
}
