package analyze

import (
	"context"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/counters"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/counter"
)

// The parts of a Report that come from counters. docs/counters.md defines their fields.
type (
	// Rail is one RDMA port's traffic.
	Rail = counters.Rail
	// GPU is one GPU's use, clocks and power.
	GPU = counters.GPU
	// Engine is one engine's load.
	Engine = counters.Engine
)

// RailReport is what `kernelight rails` prints.
type RailReport struct {
	Rails           []*Rail           `json:"rails"`
	Findings        []finding.Finding `json:"findings"`
	MissingCounters []string          `json:"missing_counters"`

	fabrics []*counters.Fabric
}

// SummarizeRails reports on a trace's rails alone.
func SummarizeRails(ctx context.Context, reader *trace.Reader) (*RailReport, error) {
	figures, err := counters.Read(ctx, reader)
	if err != nil {
		return nil, err
	}
	findings := railFindings(figures.Fabrics)
	slices.SortStableFunc(findings, finding.BySeverity)
	return &RailReport{
		railsOf(figures.Fabrics),
		append(Losses(reader), findings...),
		MissingCounters(reader),
		figures.Fabrics,
	}, nil
}

// MissingCounters says which counters a capture could not read, and why.
func MissingCounters(reader *trace.Reader) []string {
	notes := []string{}
	for _, w := range reader.Warnings() {
		if w.ID == counter.MissingID {
			notes = append(notes, w.Message)
		}
	}
	return notes
}

func railsOf(fabrics []*counters.Fabric) []*Rail {
	return append(
		[]*Rail{},
		slices.Concat(stats.Map(fabrics, func(f *counters.Fabric) []*Rail { return f.Rails })...)...)
}

// addCounters adds their figures and findings, and what they explain of the findings that are there.
func (r *Report) addCounters(
	ctx context.Context,
	reader *trace.Reader,
	s *study,
	findings []finding.Finding,
) ([]finding.Finding, error) {
	figures, err := counters.Read(ctx, reader)
	r.fabrics, r.Rails, r.GPUs, r.Engines = figures.Fabrics, railsOf(figures.Fabrics), figures.GPUs, figures.Engines
	r.MissingCounters = MissingCounters(reader)
	ofRails := railFindings(r.fabrics)
	tieHandoffToRails(findings, ofRails)
	findings = slices.Concat(
		findings,
		ofRails,
		r.kvFindings(),
		s.throttleFindings(r.GPUs, findings),
		s.socketFindings(r.GPUs),
	)
	slices.SortStableFunc(findings, finding.BySeverity)
	return findings, err
}

// gather makes one finding of those that share an id and a severity: the first in full, and a line for each other.
func gather(findings []finding.Finding) []finding.Finding {
	alike := stats.GroupBy(findings, func(f finding.Finding) [2]string { return [2]string{f.ID, string(f.Severity)} })
	return stats.Map(alike, func(same []finding.Finding) finding.Finding {
		first := same[0]
		first.Evidence = append(first.Evidence, stats.Map(same[1:], asEvidence)...)
		if len(same) > 1 {
			first.Summary += " There " + map[bool]string{true: "is ", false: "are "}[len(same) == 2] + format.Count(
				int64(len(same)-1),
			) + " more like it."
		}
		return first
	})
}

func evidenceAt(worker int32, span counters.Span, text string) finding.Evidence {
	return finding.Evidence{Text: text, Worker: new(int64(worker)), StartNS: new(span.Start), EndNS: new(span.End)}
}
