package analyze

import (
	"bytes"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/kernelight/kernelight/analyze/internal/analyzer"
	"github.com/kernelight/kernelight/analyze/internal/kernels"
	"github.com/kernelight/kernelight/analyze/internal/layout"
	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/internal/format"
)

// These forward to their new homes until their callers have switched.
var (
	ranksOf        = layout.Ranks
	missingRanksOf = layout.MissingRanks
	checkTrace     = analyzer.CheckTrace
	newSource      = analyzer.NewSource
	Losses         = analyzer.Losses
	IsHostOnly     = timeline.IsHostOnly
	plainJSON      = format.JSON
	nameOr         = format.Or[string]
)

const nameWidth = format.NameWidth

// Fact has moved to package format.
type Fact = format.Fact

// InternalRows returns the report's rows in full.
func (r *KernelReport) InternalRows() []*kernels.Row { return r.report.Kernels }

// HasWorker reports whether the selection includes a worker.
func (s Selection) HasWorker(id int32) bool { return s.hasWorker(id) }

// Overlaps reports whether the selection's time range overlaps an interval.
func (s Selection) Overlaps(start, end int64) bool { return s.hasTimes(start, end) }

type screen struct {
	bytes.Buffer
	detail, abridged bool
}

func fit[T any](s *screen, items []T, room int) []T {
	if s.detail || len(items) <= room {
		return items
	}
	s.abridged = true
	return items[:room]
}

func (s *screen) paragraph(message string, values ...any) {
	format.WriteParagraph(s, fmt.Sprintf(message, values...))
}

func newTable(out io.Writer) *tabwriter.Writer {
	return tabwriter.NewWriter(out, 0, 0, 2, ' ', tabwriter.AlignRight)
}

func (s *screen) table(header string, rows []string) {
	table := newTable(s)
	fmt.Fprintln(table, strings.Join(append([]string{header}, rows...), "\n"))
	_ = table.Flush()
}
