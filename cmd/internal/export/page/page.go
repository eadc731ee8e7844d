// Package page writes a report as one HTML file that needs no network. Only the flame graph's zoom and
// the kernel table's sorting need scripts.
package page

import (
	"cmp"

	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/internal/format"

	_ "embed"
	"html/template"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/cmd/internal/diagnose"
	"github.com/kernelight/kernelight/engine/load"
)

// for the template

// Content is what a page shows.
type Content struct {
	Name string
	// Part describes Only, and is "" for a whole trace.
	Part     string
	Only     analyze.Selection
	OriginNS int64

	// Inspection is of all ranks and phases in the range. Kernels and Flame are of the part.
	Inspection *analyze.Inspection
	Kernels    []analyze.KernelRow
	Flame      *analyze.Flame

	Diagnosis *analyze.Diagnosis // or nil
	Bench     *load.Report       // or nil
}

//go:embed page.html.tmpl
var layoutText string

var layout = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(template.FuncMap{"plain": format.Printable}).Parse(layoutText))
})

type view struct {
	Name, Subtitle string
	Tiles          []tile
	Sections       []section
}

type tile struct{ Figure, Label string }

// section shows whichever of its parts are set.
type section struct {
	ID, Title, Note string
	Findings        []finding.Finding
	Plot            *plot
	Tables          []table
	Text            string
	Flame           template.HTML
}

type builder struct {
	Content
	report *analyze.Report
	ranks  []analyze.Rank // the chosen ones
	labels map[int32]string
}

// Write writes the page.
func Write(w io.Writer, c Content) error {
	b := &builder{Content: c, report: c.Inspection.Report(), labels: map[int32]string{}}
	for _, r := range b.report.Ranks {
		b.labels[r.Worker] = r.Label
		if c.Only.Workers == nil || slices.Contains(c.Only.Workers, r.Worker) {
			b.ranks = append(b.ranks, r)
		}
	}
	var flame, logs strings.Builder
	var err error
	if !c.Flame.Empty() {
		err = c.Flame.WriteSVG(&flame, analyze.SVGOptions{Title: cmp.Or(c.Part, "All "+c.Flame.Measure())})
	}
	if c.Diagnosis != nil && err == nil {
		err = c.Diagnosis.WriteText(&logs)
	}
	if err != nil {
		return err
	}
	sections := []section{
		b.findings(), b.rankSection(), b.stages(), b.rails(), b.steps(), b.kernels(),
		{ID: "flame", Title: "Flame graph", Flame: template.HTML(flame.String())}, // it escapes its own text
		b.counters(), benchSection(c.Bench), {ID: "logs", Title: "Logs", Text: logs.String()},
	}
	for i := range sections {
		sections[i].Tables = slices.DeleteFunc(sections[i].Tables, func(t table) bool { return len(t.Rows) == 0 })
		for n := range sections[i].Tables {
			sections[i].Tables[n].dropUnknownColumns()
		}
	}
	sections = slices.DeleteFunc(sections, func(s section) bool {
		return s.ID != "findings" && len(s.Tables) == 0 && s.Plot == nil && s.Text == "" && s.Flame == ""
	})
	return layout().Execute(w, view{c.Name, b.subtitle(), b.tiles(), sections})
}

func (b *builder) subtitle() string {
	var parts []string
	const year2001 = 1e18 // earlier times count from a boot or a capture's start
	if b.OriginNS >= year2001 {
		parts = append(parts, time.Unix(0, b.OriginNS).UTC().Format("2006-01-02 15:04:05 UTC"))
	}
	for _, r := range b.ranks {
		for _, text := range []*string{r.Engine, r.DeviceName} {
			if text != nil && !slices.Contains(parts, *text) && len(parts) < 6 {
				parts = append(parts, *text)
			}
		}
	}
	if b.Part != "" {
		parts = append(parts, "only "+b.Part)
	}
	return strings.Join(parts, " · ")
}

func (b *builder) tiles() []tile {
	var deviceNS, kernels int64
	for _, nanoseconds := range b.Flame.Stacks() {
		deviceNS += nanoseconds
	}
	for _, k := range b.Kernels {
		kernels += k.Count
	}
	workers := "workers"
	if len(b.ranks) == 1 {
		workers = "worker"
	}
	tiles := []tile{
		{count(len(b.ranks)), workers},
		{count(kernels), "kernels"},
		{duration(deviceNS), b.Flame.Measure()},
	}
	if durations := b.stepDurations(); len(durations) > 0 {
		tiles = append(
			tiles,
			tile{duration(percentile(durations, 50)), "step, p50"},
			tile{duration(percentile(durations, 99)), "step, p99"},
		)
	}
	if first := b.report.FirstToken; first.P50NS.Known() {
		tiles = append(tiles, tile{duration(first.P50NS.Or(0)), "first token, p50"})
	}
	if unanswered := b.report.FirstToken.WithoutToken; unanswered > 0 {
		tiles = append(tiles, tile{count(unanswered), "got no token"})
	}
	return append(tiles, tile{count(b.report.Dropped), "records dropped"})
}

// findings puts those of the logs, the benchmark and the trace in one list, the gravest first.
func (b *builder) findings() section {
	s, own := section{ID: "findings", Title: "Findings"}, b.report.Findings
	if b.Diagnosis != nil {
		own = diagnose.NotRepeating(b.Diagnosis, own)
		for _, f := range b.Diagnosis.Findings {
			f.Evidence = []finding.Evidence{{Text: "From the logs, whose lines are at the end of this page."}}
			s.Findings = append(s.Findings, f)
		}
	}
	s.Findings = withBenchFindings(append(s.Findings, own...), b.Bench)
	slices.SortStableFunc(s.Findings, func(x, y finding.Finding) int { return y.Severity.Compare(x.Severity) })
	switch {
	case b.report.HostOnly:
		s.Note = "There are no device events, so the figures are those of the host's operators."
	case b.report.DeviceNS == 0:
		s.Note = "There are no device events: nothing ran on a device, or the profiler did not record it."
	case len(s.Findings) == 0 && b.Diagnosis != nil && b.Diagnosis.Status != "healthy":
		s.Note = "The trace gives none, but the logs do not show a healthy run: see the end of this page."
	case len(s.Findings) == 0:
		s.Note = "None: nothing here stands out as a fault."
	case b.Only.Workers != nil || b.Only.Phase != "":
		s.Note = "Findings, waiting, stages and rails rest on all ranks and phases, since they compare them."
	}
	return s
}
