package report

import (
	"context"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/analyze/inspect"
	"github.com/kernelight/kernelight/trace"
)

// Diff is the work of diff.
type Diff struct {
	analyze.DiffOptions
	Style  Style
	Opener Opener
}

// Print compares two inputs.
func (d Diff) Print(ctx context.Context, earlier, later string) error {
	var comparison *analyze.Comparison
	err := d.Opener.With(ctx, []string{earlier}, func(before *trace.Reader) error {
		return d.Opener.With(ctx, []string{later}, func(after *trace.Reader) (err error) {
			comparison, err = analyze.Diff(ctx, before, after, d.DiffOptions)
			if d.Style.JSON {
				d.Opener.Out.Warn(append(inspect.Losses(before), inspect.Losses(after)...))
			}
			return err
		})
	})
	if err != nil {
		return err
	}
	return d.Style.Print(comparison, comparison.Findings...)
}
