package analyze

import (
	"context"
	"io"

	"github.com/kernelight/kernelight/analyze/internal/logs"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

// Diagnosis says what went wrong first in some logs. It is what `kernelight diagnose` prints.
type Diagnosis struct {
	// Status is "explained" if a rule fits, "unexplained" if something failed and none does, and otherwise "healthy".
	// It is "incomplete" in place of "healthy" if a log could not be read in full, or a masked line may be a failure.
	Status string `json:"status"`
	// RootCause is nil unless the status is "explained".
	RootCause *finding.Finding `json:"root_cause"`
	// Findings begins with the root cause, or with UnknownCause.
	Findings []finding.Finding `json:"findings"`
	// Survived holds a few alarming lines that did no harm, if the logs show no failure.
	Survived []finding.Evidence `json:"survived"`
	Logs     []Log              `json:"logs"`
	// Unread lists the logs that could not be read, or not in full.
	Unread []OmittedFile `json:"unread"`
	// Skipped lists the files in a directory that are not logs.
	Skipped []OmittedFile `json:"skipped"`
	// Caveats says what could not be read, and what was assumed.
	Caveats []string `json:"caveats"`
}

// Log is the name and size of a log that was read.
type Log struct {
	File  string `json:"file"`
	Lines int64  `json:"lines"`
	// Bytes is the size once decompressed and decoded.
	Bytes int64 `json:"bytes"`
}

// OmittedFile is a file that a diagnosis does not cover, or covers only in part.
type OmittedFile struct {
	File   string `json:"file"`
	Reason string `json:"reason"`
}

// These are the ids of a diagnosis's findings that name no cause.
var (
	// UnknownCause shows where to look when something failed and no rule fits.
	UnknownCause = logs.UnknownCause
	// LogNotRead lists the logs in Diagnosis.Unread.
	LogNotRead = logs.LogNotRead
	// MaskedError points to masked lines that may be failures.
	MaskedError = logs.MaskedError
)

// ErrNotALog is returned for a binary file.
var ErrNotALog = logs.ErrNotText

// LogRules returns the id and the meaning of each cause that the built-in rules know.
func LogRules() ([]finding.Definition, error) { return logs.BuiltInCauses() }

// LooksLikeLog reports whether a file begins as a log does, although its name says that it is JSON, or another kind of
// settings, source code or data. The encoding is as for Diagnoser.SetEncoding. A binary file gives ErrNotALog.
func LooksLikeLog(file io.Reader, encoding string, isNamedJSON bool) (bool, error) {
	return logs.LooksLikeLog(file, encoding, isNamedJSON)
}

// Diagnoser reads logs one after another, in bounded memory, and says what went wrong first.
// It is not safe for concurrent use.
type Diagnoser struct{ logs *logs.Diagnoser }

// NewDiagnoser returns a diagnoser with the built-in rules and those in some YAML files.
// It fails if an example in one of the files does not give its rule.
func NewDiagnoser(ctx context.Context, ruleFiles ...string) (*Diagnoser, error) {
	diagnoser, err := logs.NewDiagnoser(ctx, ruleFiles...)
	if err != nil {
		return nil, err
	}
	return &Diagnoser{diagnoser}, nil
}

// SetEncoding names the encoding of the logs that have no byte order mark, such as "gbk". The default is UTF-8.
// Read fails if the name is unknown.
func (d *Diagnoser) SetEncoding(name string) { d.logs.Encoding = name }

// Read takes in a log, which may be compressed. If reading fails part of the way, there is no error:
// the log counts that far, and is listed in Diagnosis.Unread.
func (d *Diagnoser) Read(ctx context.Context, name string, log io.Reader) error {
	return d.logs.Read(ctx, name, log)
}

// NoteUnread records that a log could not be read, so that the diagnosis is not "healthy".
func (d *Diagnoser) NoteUnread(name string, reason error) { d.logs.NoteUnread(name, reason) }

// NoteSkipped records that a file was not read, because it is not a log.
func (d *Diagnoser) NoteSkipped(name, reason string) { d.logs.NoteSkipped(name, reason) }

// Reset forgets all logs, and keeps the rules.
func (d *Diagnoser) Reset() { d.logs.Reset() }

// Diagnose returns what the logs that have been read show.
func (d *Diagnoser) Diagnose() *Diagnosis { return publicDiagnosis(d.logs.Diagnose()) }

// DiagnoseDuring is Diagnose for logs that were written while a trace was recorded. Each line of evidence with a time
// gets its offset on the trace's timeline, and its worker if only one has its rank.
func (d *Diagnoser) DiagnoseDuring(ctx context.Context, reader *trace.Reader) (*Diagnosis, error) {
	diagnosis, err := d.logs.DiagnoseDuring(ctx, reader)
	if err != nil {
		return nil, err
	}
	return publicDiagnosis(diagnosis), nil
}

// publicDiagnosis converts the internal result. No list in it is nil, so that JSON has [] and never null.
func publicDiagnosis(d *logs.Diagnosis) *Diagnosis {
	publicFile := func(file logs.OmittedFile) OmittedFile { return OmittedFile(file) }
	return &Diagnosis{
		Status:    d.Status,
		RootCause: d.RootCause,
		Findings:  append([]finding.Finding{}, d.Findings...),
		Survived:  append([]finding.Evidence{}, d.Survived...),
		Logs:      stats.Map(d.Logs, func(log logs.Log) Log { return Log(log) }),
		Unread:    stats.Map(d.Unread, publicFile),
		Skipped:   stats.Map(d.Skipped, publicFile),
		Caveats:   append([]string{}, d.Caveats...),
	}
}

// WriteText writes the diagnosis for a terminal.
func (d *Diagnosis) WriteText(w io.Writer) error {
	internalFile := func(file OmittedFile) logs.OmittedFile { return logs.OmittedFile(file) }
	internal := logs.Diagnosis{
		Status:    d.Status,
		RootCause: d.RootCause,
		Findings:  d.Findings,
		Survived:  d.Survived,
		Logs:      stats.Map(d.Logs, func(log Log) logs.Log { return logs.Log(log) }),
		Unread:    stats.Map(d.Unread, internalFile),
		Skipped:   stats.Map(d.Skipped, internalFile),
		Caveats:   d.Caveats,
	}
	return internal.WriteText(w)
}
