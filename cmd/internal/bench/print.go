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
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/internal/redact"
	"github.com/kernelight/kernelight/trace"
)

// Job is the work of bench.
type Job struct {
	load.Options
	// PromptsPath, if set, is a file of JSON Lines or "-".
	PromptsPath string
	Recording   *capture.Options // or nil
	Style       report.Style
	Markdown    bool
}

// Print runs the load, and prints its report even if the recording failed.
func (j Job) Print(ctx context.Context, out *console.Console) error {
	err := j.checkOutput()
	if err == nil && j.PromptsPath != "" {
		j.Workload.Prompts, err = readPrompts(ctx, j.PromptsPath)
	}
	if err != nil {
		return err
	}
	if j.Requests == 0 && j.Duration == 0 {
		j.Requests = len(j.Workload.Prompts)
	}
	j.MaskSecrets = func(text string) string { return redact.Mask(text, 0, len(text)) }
	result, err := run(ctx, j.Options, j.Recording, out)
	if result == nil {
		return cmp.Or(err, ctx.Err())
	}
	if err == nil && j.Recording != nil {
		err = cmp.Or(saveReport(j.Recording.Output, result), sayRecorded(j.Recording.Output, out))
	}
	var printErr error
	if j.Markdown {
		printErr = result.WriteMarkdown(os.Stdout)
	} else {
		printErr = j.Style.Print(result)
	}
	var gravities []finding.Finding
	for _, found := range result.Findings {
		gravities = append(gravities, finding.Finding{Severity: finding.Severity(found.Severity)})
	}
	return cmp.Or(printErr, err, explainInterruption(result, out), j.Style.Judge(gravities))
}

// explainInterruption fails a run that was ended before it had measured anything.
func explainInterruption(result *load.Report, out *console.Console) error {
	ended, unfinished := 0, 0
	for _, level := range result.Levels {
		ended, unfinished = ended+level.Requests, unfinished+level.Unfinished
	}
	if result.Interrupted && ended == 0 {
		return fmt.Errorf("interrupted before any request had ended, with %d under way", unfinished)
	}
	if unfinished > 0 {
		out.Say("warning: interrupted; the figures lack %d request(s) that were under way.", unfinished)
	}
	return nil
}

func sayRecorded(path string, out *console.Console) error {
	written, err := report.Describe(path, out)
	if err == nil {
		holds, next := written.Lines()
		out.Say("%s", holds)
		out.Say("%s", next)
	}
	return err
}

// saveReport puts the figures and findings in the trace's folder, where the HTML page finds them.
func saveReport(tracePath string, result *load.Report) error {
	figures, err := json.MarshalIndent(result, "", "  ")
	if err != nil {
		return err
	}
	return trace.AddFile(tracePath, "bench.json", append(figures, '\n'), 0o666)
}
