package tui

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/tui/internal/jobs"
	"github.com/kernelight/kernelight/tui/internal/ui"
)

// promptForExport asks for a file name, and then exports the marked range, or else everything.
func (b *browser) promptForExport() {
	switch {
	case b.options.Export == nil || len(b.options.Extensions) == 0:
		b.Notify("Nothing can be exported from here.")
		return
	case b.jobs.Has(jobs.Export):
		b.Notify("An export is still under way.")
		return
	}
	b.Pause()
	what := "all"
	var only analyze.Selection
	if marked := b.timeline.Marked(); !marked.IsEmpty() {
		what = "the marked " + format.Duration(marked.Length())
		if marked != b.state.Data.Period {
			only = analyze.Selection{From: trace.Some(marked.From), To: trace.Some(marked.To)}
		}
	}
	b.OpenPrompt(&ui.Prompt{
		Question:     "Save " + what + " as",
		Note:         "tab changes the format",
		Text:         time.Now().Format("kernelight-20060102-150405") + b.options.Extensions[0],
		IsSuggestion: true,
		Complete:     func(path string) string { return withNextExtension(path, b.options.Extensions) },
		OnAccept:     func(path string) { b.startExport(only, strings.TrimSpace(path)) },
	})
}

// withNextExtension replaces a path's extension by the next one in the list. If the path has none of them, it adds the
// first.
func withNextExtension(path string, extensions []string) string {
	current := slices.Index(extensions, filepath.Ext(path))
	if current >= 0 {
		path = strings.TrimSuffix(path, extensions[current])
	}
	return path + extensions[(current+1)%len(extensions)]
}

// startExport writes the selected events to a path in the background, if its extension names a format.
func (b *browser) startExport(only analyze.Selection, path string) {
	if !slices.Contains(b.options.Extensions, strings.ToLower(filepath.Ext(path))) {
		b.showError("the name must end in one of " + strings.Join(b.options.Extensions, " "))
		return
	}
	reader := b.state.Data.Reader
	b.jobs.Start(jobs.Export, func(ctx context.Context) (func(), error) {
		if err := b.options.Export(ctx, reader, only, path); err != nil {
			return nil, fmt.Errorf("nothing was saved: %w", err)
		}
		return func() { b.Notify("Wrote " + path + ".") }, nil
	})
}
