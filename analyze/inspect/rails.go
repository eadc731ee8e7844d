package inspect

import (
	"context"
	"io"

	"github.com/kernelight/kernelight/analyze/internal/counters"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

// RailReport is the result of `kernelight rails`. docs/counters.md defines its JSON.
type RailReport struct {
	Findings []finding.Finding

	full *counters.RailReport
}

// Rail is how one RDMA port's traffic compares with that of its host's other ports.
type Rail struct {
	// Host is "" if it is unknown. Engine is "" unless an engine counted the traffic itself.
	Host, Engine, Name string
	// Ratio is the rail's traffic over the median rail's, or nil if that is unknown.
	Ratio *float64
}

// SummarizeRails reports on a trace's RDMA rails alone.
func SummarizeRails(ctx context.Context, reader *trace.Reader) (*RailReport, error) {
	full, err := counters.SummarizeRails(ctx, reader)
	if err != nil {
		return nil, err
	}
	return &RailReport{Findings: full.Findings, full: full}, nil
}

// Rails returns every host's rails.
func (r *RailReport) Rails() []Rail {
	return stats.Map(r.full.Rails, func(rail *counters.Rail) Rail {
		return Rail{
			Host: format.Or(rail.Host, ""), Engine: format.Or(rail.Engine, ""), Name: rail.Name, Ratio: rail.Ratio,
		}
	})
}

// WriteText writes every host's rails and then the findings, for a terminal.
func (r *RailReport) WriteText(w io.Writer) error { return r.full.WriteText(w) }

// MarshalJSON returns all the figures of each rail, the findings and the notes on missing counters.
func (r *RailReport) MarshalJSON() ([]byte, error) { return format.JSON(r.full) }
