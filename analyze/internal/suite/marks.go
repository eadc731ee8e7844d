package suite

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/logs"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/trace"
)

// maxMarkedFindings keeps a trace with very many marks from flooding its report.
const maxMarkedFindings = 64

// markAttributes are the attributes of an annotation that stores a finding in a trace.
type markAttributes struct {
	Finding finding.Finding `json:"finding"`
}

// MarkEvent returns an annotation that stores a finding in a trace. The worker's role must be trace.HostRole.
func MarkEvent(f finding.Finding, worker int32, atNS int64) trace.Event {
	attributes, _ := json.Marshal(markAttributes{f}) // This cannot fail, because a finding's numbers are finite.
	return trace.Event{Kind: trace.Annotation, Name: f.ID, Worker: worker, Start: atNS, Attributes: string(attributes)}
}

// readMarkedFindings returns the findings that MarkEvent stored in a trace, the most severe first.
func readMarkedFindings(ctx context.Context, reader *trace.Reader) (findings []finding.Finding, err error) {
	query := trace.Query{Kinds: []trace.Kind{trace.Annotation}, Workers: []int32{}, Columns: trace.ColumnAttributes}
	for _, w := range reader.Workers() {
		if w.Role == trace.HostRole {
			query.Workers = append(query.Workers, w.ID)
		}
	}
	err = reader.Scan(ctx, query, func(batch *trace.Batch) error {
		for row := 0; row < batch.Len() && len(findings) < maxMarkedFindings; row++ {
			if f, ok := parseMark(batch.Attributes.At(row), batch.Start[row]); ok {
				findings = append(findings, f)
			}
		}
		return nil
	})
	slices.SortStableFunc(findings, finding.BySeverity)
	return findings, err
}

// parseMark returns the finding in an annotation's attributes, if there is one.
// Its first piece of evidence points to the annotation's time, unless it has a time of its own.
func parseMark(attributes string, atNS int64) (f finding.Finding, ok bool) {
	var mark markAttributes
	if json.Unmarshal([]byte(attributes), &mark) != nil || !mark.Finding.Severity.Valid() {
		return f, false
	}
	f = mark.Finding
	for i, evidence := range f.Evidence {
		if evidence.File != "" { // The log line may have been quoted by a release that masked less.
			f.Evidence[i].Text = logs.MaskSecrets(evidence.Text)
		}
	}
	if len(f.Evidence) == 0 {
		f.Evidence = []finding.Evidence{{Text: "The trace has a mark at that moment."}}
	}
	f.Evidence[0].StartNS = cmp.Or(f.Evidence[0].StartNS, &atNS)
	return f, true
}
