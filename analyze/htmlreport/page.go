// Package htmlreport writes a report as one HTML file that needs no network. It draws the analyzers' sections,
// and adds a plot of the steps, the table of kernels and the flame graph. Only zooming the flame graph and sorting
// the kernels need scripts. The package is not a stable API.
package htmlreport

import (
	"cmp"
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/analyze/flame"
	"github.com/kernelight/kernelight/analyze/inspect"
	"github.com/kernelight/kernelight/analyze/internal/ranks"
	"github.com/kernelight/kernelight/analyze/internal/steps"
	"github.com/kernelight/kernelight/analyze/kernels"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/internal/stats"
)

// Content is what a page shows.
type Content struct {
	// Name is the page's title.
	Name string
	// Only is the part of the trace that the page is about. Part describes it, and is "" for a whole trace.
	Only analyze.Selection
	Part string
	// OriginNS is the time that the plot counts from.
	OriginNS int64

	// Inspection covers all ranks and phases in the selected time range. Kernels and Flame cover only the selection.
	Inspection *inspect.Inspection
	Kernels    []*kernels.Row
	Flame      *flame.Graph

	// Diagnosis and Bench may be nil.
	Diagnosis *analyze.Diagnosis
	Bench     *Benchmark
}

// Benchmark is the result of the load that ran while the trace was recorded, as its client saw it.
type Benchmark struct {
	Section  format.Section
	Findings []finding.Finding
}

//go:embed page.html.tmpl
var templateText string

var pageTemplate = sync.OnceValue(func() *template.Template {
	functions := template.FuncMap{"plain": format.Printable, "class": cssClass, "width": barWidth}
	return template.Must(template.New("").Funcs(functions).Parse(templateText))
})

// cssClass returns the classes of a column's cells.
func cssClass(column format.Column) string {
	if column.Numeric || column.Style == format.Chart {
		return string(column.Style)
	}
	return strings.TrimSpace("name " + string(column.Style))
}

// barWidth returns a bar's width as a percentage of its cell.
func barWidth(bar format.Bar) string { return fmt.Sprintf("%.2f", 100*min(max(bar.Share, 0), 1)) }

// page is the data of the template.
type page struct {
	Name, Subtitle string
	Tiles          []tile
	Sections       []pageSection
}

// tile is one large figure at the top of the page.
type tile struct{ Figure, Label string }

// pageSection is a section of a report, with what only a page can show. The template draws whichever fields are set.
type pageSection struct {
	format.Section
	Findings []finding.Finding
	Plot     *plot
	// Preformatted is text that keeps its line breaks and spacing.
	Preformatted string
	FlameSVG     template.HTML
}

// builder turns Content into a page.
type builder struct {
	Content
	headline inspect.Headline
	// workers are the selected ones.
	workers []inspect.WorkerSummary
}

// Write writes the page.
func Write(w io.Writer, content Content) error {
	b := &builder{Content: content, headline: content.Inspection.Headline()}
	b.workers = slices.DeleteFunc(content.Inspection.Workers(), func(worker inspect.WorkerSummary) bool {
		return !content.Only.HasWorker(worker.ID)
	})
	sections, err := b.sections()
	if err != nil {
		return err
	}
	return pageTemplate().Execute(w, page{Name: b.Name, Subtitle: b.subtitle(), Tiles: b.tiles(), Sections: sections})
}

// sections returns the findings, the analyzers' sections, the flame graph, the benchmark and the logs.
func (b *builder) sections() ([]pageSection, error) {
	sections := []pageSection{b.findingSection()}
	for _, section := range b.Inspection.SelectedSections(b.Only) {
		switch {
		case section.ID == steps.SectionID:
			sections = append(sections, b.withStepPlot(section))
		case section.ID == ranks.KernelSectionID && !b.headline.HostOnly:
			// A page has room for every kernel and shape, in place of the top few.
			if len(b.Kernels) > 0 {
				sections = append(sections, pageSection{Section: kernelSection(b.Kernels)})
			}
		default:
			sections = append(sections, pageSection{Section: section})
		}
	}
	if !b.Flame.Empty() {
		var svg strings.Builder
		title := cmp.Or(b.Part, "All "+b.Flame.Measure())
		if err := b.Flame.WriteSVG(&svg, flame.SVGOptions{Title: title}); err != nil {
			return nil, err
		}
		sections = append(sections, pageSection{
			Section:  format.Section{ID: "flame", Title: "Flame graph"},
			FlameSVG: template.HTML(svg.String()), // WriteSVG escapes its own text.
		})
	}
	if b.Bench != nil {
		sections = append(sections, pageSection{Section: b.Bench.Section})
	}
	if b.Diagnosis != nil {
		var text strings.Builder
		if err := b.Diagnosis.WriteText(&text); err != nil {
			return nil, err
		}
		sections = append(sections, pageSection{
			Section:      format.Section{ID: "logs", Title: "Logs"},
			Preformatted: text.String(),
		})
	}
	return sections, nil
}

// subtitle gives the time of the capture, the engines and devices, and the selection.
func (b *builder) subtitle() string {
	const year2001NS = 1e18 // Earlier times count from a boot or from the start of a capture.
	const maxItems = 6
	var items []string
	if b.OriginNS >= year2001NS {
		items = append(items, time.Unix(0, b.OriginNS).UTC().Format("2006-01-02 15:04:05 UTC"))
	}
	for _, w := range b.workers {
		metadata := b.Inspection.Metadata(w.ID)
		for _, name := range []string{metadata.Engine, metadata.DeviceName} {
			if name != "" && !slices.Contains(items, name) && len(items) < maxItems {
				items = append(items, name)
			}
		}
	}
	if b.Part != "" {
		items = append(items, "only "+b.Part)
	}
	return strings.Join(items, " · ")
}

// tiles returns the headline figures of the selection.
func (b *builder) tiles() []tile {
	var deviceNS, kernelCount int64
	for _, nanoseconds := range b.Flame.Stacks() {
		deviceNS += nanoseconds
	}
	for _, k := range b.Kernels {
		kernelCount += k.Count
	}
	workersLabel := "workers"
	if len(b.workers) == 1 {
		workersLabel = "worker"
	}
	tiles := []tile{
		{format.Count(len(b.workers)), workersLabel},
		{format.Count(kernelCount), "kernels"},
		{format.Duration(deviceNS), b.Flame.Measure()},
	}
	if durations := b.sortedStepDurations(); len(durations) > 0 {
		tiles = append(tiles,
			tile{format.Duration(stats.Percentile(durations, 0.5)), "step, p50"},
			tile{format.Duration(stats.Percentile(durations, 0.99)), "step, p99"},
		)
	}
	if ttft := b.headline.MedianTTFTNS; ttft.Known() {
		tiles = append(tiles, tile{format.Duration(ttft.Or(0)), "TTFT, p50"})
	}
	if count := b.headline.RequestsWithoutToken; count > 0 {
		tiles = append(tiles, tile{format.Count(count), "got no token"})
	}
	return append(tiles, tile{format.Count(b.headline.Dropped), "records dropped"})
}
