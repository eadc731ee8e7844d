package analyze

import (
	"cmp"
	"context"
	"io"

	"github.com/kernelight/kernelight/analyze/internal/compare"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/trace"
)

// defaultMinChange is the share below which a difference counts as no change, unless the caller gives another.
const defaultMinChange = 0.03

// DiffOptions adjusts Diff.
type DiffOptions struct {
	// MinChange is the share below which a difference counts as no change. With 0, it is 3%.
	MinChange float64
	// Detail makes the text list everything, and not only what fits a screen.
	Detail bool
}

// Comparison is what `kernelight diff` prints. docs/diff.md defines its JSON.
type Comparison struct {
	// Findings has the regressions and improvements, and the reasons why the comparison may mislead.
	Findings []finding.Finding

	report *compare.Report
	detail bool
}

// Diff compares the steps of two traces that have the same role, phase and batch size, and says which kernels
// account for a change. It fails if either trace has no kernels, or if only one has device work.
func Diff(ctx context.Context, before, after *trace.Reader, options DiffOptions) (*Comparison, error) {
	report, err := compare.Traces(ctx, before, after, cmp.Or(options.MinChange, defaultMinChange))
	if err != nil {
		return nil, err
	}
	return &Comparison{Findings: report.Findings, report: report, detail: options.Detail}, nil
}

// WriteText writes the comparison for a person to read.
func (c *Comparison) WriteText(w io.Writer) error { return c.report.WriteText(w, c.detail) }

// MarshalJSON returns the whole comparison, whatever DiffOptions.Detail says.
func (c *Comparison) MarshalJSON() ([]byte, error) { return format.JSON(c.report) }
