package report

import (
	"context"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/analyze/inspect"
	"github.com/kernelight/kernelight/trace"
)

// Diff holds the options of the diff command, and runs it.
type Diff struct {
	analyze.DiffOptions
	Style  Style
	Opener Opener
}

// Print opens two inputs, and prints what changed from the first to the second.
func (d Diff) Print(ctx context.Context, beforePath, afterPath string) error {
	var comparison *analyze.Comparison
	err := d.Opener.WithTrace(ctx, []string{beforePath}, func(before *trace.Reader) error {
		return d.Opener.WithTrace(ctx, []string{afterPath}, func(after *trace.Reader) (err error) {
			comparison, err = analyze.Diff(ctx, before, after, d.DiffOptions)
			if d.Style.JSON { // The text has these among its findings, where a person will see them.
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
