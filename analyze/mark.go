package analyze

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/analyze/internal/logs/block"
	"github.com/kernelight/kernelight/analyze/internal/logs/sanitize"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/trace"
)

type markAttributes struct {
	Finding finding.Finding `json:"finding"`
}

// Mark returns an event that puts a finding on a trace's timeline, and first in every report on it.
// The worker's role must be trace.HostRole.
func Mark(f finding.Finding, worker int32, atNS int64) trace.Event {
	attributes, _ := json.Marshal(markAttributes{f}) // its numbers are all finite
	return trace.Event{Kind: trace.Annotation, Name: f.ID, Worker: worker, Start: atNS, Attributes: string(attributes)}
}

// MaskSecrets hides the prompts, answers, keys and passwords in a log, as a Diagnosis does in the lines that it
// quotes. The lines stay as many as they were. A prompt may span several, so give it them together.
func MaskSecrets(log string) string {
	lines := strings.Split(string(MaskPrompts([]byte(log))), "\n")
	for i, line := range lines {
		lines[i] = sanitize.Line(strings.TrimRight(line, "\r"))
	}
	return strings.Join(lines, "\n")
}

// MaskPrompts is the quick part of MaskSecrets, which hides only the fields that hold prompts and answers.
// More of the log may be appended to the result and masked again.
func MaskPrompts(log []byte) []byte { return block.WithoutPrompts(log) }

func markedFindings(ctx context.Context, reader *trace.Reader) (findings []finding.Finding, err error) {
	const most = 64
	query := trace.Query{Kinds: []trace.Kind{trace.Annotation}, Workers: []int32{}, Columns: trace.ColumnAttributes}
	for _, w := range reader.Workers() {
		if w.Role == trace.HostRole {
			query.Workers = append(query.Workers, w.ID)
		}
	}
	err = reader.Scan(ctx, query, func(batch *trace.Batch) error {
		for row, at := range batch.Start {
			var mark markAttributes
			if len(findings) == most || json.Unmarshal([]byte(batch.Attributes.At(row)), &mark) != nil ||
				!mark.Finding.Severity.Valid() {
				continue
			}
			f := mark.Finding
			for i, e := range f.Evidence {
				if e.File != "" { // The line may have been quoted by a release that masked less.
					f.Evidence[i].Text = MaskSecrets(e.Text)
				}
			}
			if len(f.Evidence) == 0 {
				f.Evidence = []finding.Evidence{{Text: "The trace has a mark at that moment."}}
			}
			f.Evidence[0].StartNS = cmp.Or(f.Evidence[0].StartNS, new(at))
			findings = append(findings, f)
		}
		return nil
	})
	slices.SortStableFunc(findings, finding.BySeverity)
	return findings, err
}
