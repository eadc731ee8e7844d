package export

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/analyze/htmlreport"
	"github.com/kernelight/kernelight/analyze/inspect"
	"github.com/kernelight/kernelight/engine/load"
)

func (j *job) writeHTML(ctx context.Context) (err error) {
	content := htmlreport.Content{Name: j.Name, Part: j.Part.String(), OriginNS: j.origin, Only: j.only}
	if err := j.addBenchAndLogs(ctx, &content); err != nil {
		return err
	}
	chosen, ranged := j.reader, j.reader
	var options inspect.Options
	if content.Part != "" {
		source, err := j.source(ctx)
		if err != nil {
			return err
		}
		chosen = source.Reader
	}
	// Waiting and idleness show only with all ranks and phases in view.
	if j.only.From.Known() || j.only.To.Known() {
		options.Outline, err = j.wholeOutline(ctx)
		if err != nil {
			return err
		}
		ranged, err = inspect.Excerpt(ctx, j.reader, j.only.From.Or(j.origin), j.only.To.Or(1<<63-1))
		if err != nil {
			return err
		}
	}
	content.Inspection, err = inspect.Inspect(ctx, ranged, options)
	if err != nil {
		return err
	}
	kernels, err := analyze.Kernels(ctx, chosen, analyze.KernelOptions{})
	if err != nil {
		return err
	}
	content.Kernels = kernels.Rows()
	content.Flame, err = j.flame(ctx)
	if err != nil {
		return err
	}
	return j.emit(func(w io.Writer) error { return htmlreport.Write(w, content) })
}

func (j *job) addBenchAndLogs(ctx context.Context, content *htmlreport.Content) (err error) {
	forgive := func(err error, found bool) error {
		if err != nil && found && ctx.Err() == nil {
			j.out.Say("warning: the page goes without a part: %v", err)
			return nil
		}
		return err
	}
	if j.Bench != "" {
		content.Bench, err = readBench(j.Bench)
		if forgive(err, j.benchFound) != nil {
			return err
		}
	}
	read := j.Diagnose
	if read == nil {
		read = j.Logs.Reader(j.out)
	}
	if read == nil {
		return nil
	}
	content.Diagnosis, err = read(ctx, j.reader)
	return forgive(err, j.logsFound || j.Diagnose != nil)
}

func readBench(path string) (*htmlreport.Benchmark, error) {
	const mostBytes = 64 << 20
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, mostBytes))
	var report load.Report
	if err == nil {
		err = json.Unmarshal(bytes.TrimPrefix(text, []byte("\ufeff")), &report)
	}
	if err == nil &&
		(report.Levels == nil || slices.ContainsFunc(report.Levels, func(l load.LevelReport) bool { return l.Concurrency == nil && l.Rate == nil })) {
		err = errors.New("it has no levels of load")
	}
	if err != nil {
		return nil, fmt.Errorf("%s is not what `kernelight bench --json` prints: %w", path, err)
	}
	return &htmlreport.Benchmark{Section: report.Section(), Findings: report.Findings}, nil
}
