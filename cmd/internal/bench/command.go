package bench

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"

	"github.com/kernelight/kernelight/cmd/internal/capture"
	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/cmd/internal/report"
	"github.com/kernelight/kernelight/engine/load"
	"github.com/kernelight/kernelight/internal/redact"
	"github.com/kernelight/kernelight/trace"
)

// Command holds the settings of `kernelight bench`.
type Command struct {
	load.Options
	// PromptsPath, if set, is a file of JSON Lines, or "-" for standard input.
	PromptsPath string
	// PromptsEncoding is the value of --encoding.
	PromptsEncoding string
	// Recording says what to record during the load. It is nil to record nothing.
	Recording *capture.Options
	Style     report.Style
	Markdown  bool
}

// Run runs the load, and prints its report even if the recording failed.
func (c Command) Run(ctx context.Context, out *console.Console) error {
	err := c.checkOutput()
	if err == nil && c.PromptsPath != "" {
		c.Workload.Prompts, err = c.readPrompts(ctx)
	}
	if err != nil {
		return err
	}
	if c.Requests == 0 && c.Duration == 0 {
		c.Requests = len(c.Workload.Prompts)
	}
	c.MaskSecrets = func(text string) string { return redact.Mask(text, 0, len(text)) }
	result, err := runLoad(ctx, c.Options, c.Recording, out)
	if result == nil {
		return cmp.Or(err, ctx.Err())
	}
	if err == nil && c.Recording != nil {
		err = cmp.Or(saveReport(c.Recording.Output, result), describeTrace(c.Recording.Output, out))
	}
	var printErr error
	if c.Markdown {
		printErr = result.WriteMarkdown(os.Stdout)
	} else {
		printErr = c.Style.Print(result)
	}
	return cmp.Or(printErr, err, explainInterruption(result, out), c.Style.CheckFailOn(result.Findings))
}

// explainInterruption returns an error if the run was interrupted before it had measured anything.
// If an interruption only cut some requests short, it prints a warning.
func explainInterruption(result *load.Report, out *console.Console) error {
	var ended, unfinished int
	for _, level := range result.Levels {
		ended += level.Requests
		unfinished += level.Unfinished
	}
	if result.Interrupted && ended == 0 {
		return fmt.Errorf("interrupted before any request had ended, with %d under way", unfinished)
	}
	if unfinished > 0 {
		out.Printf("warning: interrupted; the figures lack %d request(s) that were under way.", unfinished)
	}
	return nil
}

// describeTrace tells the user what the new trace holds, and what to do with it next.
func describeTrace(path string, out *console.Console) error {
	written, err := report.SummarizeTrace(path, out)
	if err == nil {
		holds, next := written.Lines()
		out.Printf("%s", holds)
		out.Printf("%s", next)
	}
	return err
}

// saveReport puts the figures and findings in the trace's directory, where the HTML page finds them.
func saveReport(tracePath string, result *load.Report) error {
	figures, err := json.MarshalIndent(result, "", "  ")
	if err != nil {
		return err
	}
	return trace.AddFile(tracePath, "bench.json", append(figures, '\n'), 0o666)
}
