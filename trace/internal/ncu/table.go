package ncu

import (
	"cmp"
	"context"
	"encoding/csv"
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/kernelight/kernelight/trace/internal/sheet"
)

// cell is a metric's value as the file spells it.
type cell struct {
	text, unit string
	line       int
}

// launch is what the file says of one run of a kernel.
type launch struct {
	key launchKey

	format, name, host, capability string
	pid, device, stream            string
	grid, block                    string
	cells                          map[metric]cell
}

type launchKey struct {
	table   int // files can be joined end to end
	id, pid string
}

// table gathers launches. Their numbers are read afterwards, since only
// many rows show what its commas and points mean.
type table struct {
	launches []*launch
	notation sheet.Notation

	byKey   map[launchKey]*launch
	headers int
	columns map[string]int
	// firstMetric is a column that a launch's rows reach, unlike the small tables that some sections print.
	firstMetric int
	units       []string // the raw page's second header row

	labels     []sheet.Column
	mostLabels int // that a launch's row has filled

	malformed, firstMalformed int
	totals, firstTotal        int
	cutShort                  bool
}

// maxGathered bounds memory. Within so many launches, a spreadsheet may have sorted the rows in any way.
const maxGathered = 20_000

// read hands the launches to emit, many at a time.
func (f file) read(ctx context.Context, emit func([]*launch, sheet.Notation) error) (*table, error) {
	t := &table{byKey: map[launchKey]*launch{}}
	rows, err := f.Rows()
	if err != nil {
		return nil, err
	}
	for ctx.Err() == nil {
		row, err := rows.Read()
		malformed, isMalformed := errors.AsType[*csv.ParseError](err)
		switch {
		case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
			t.cutShort = t.cutShort || errors.Is(err, io.ErrUnexpectedEOF)
			return t, emit(t.launches, t.notation)
		case isMalformed && len(row) > 0 && t.isLaunch(row):
			t.countMalformed(f.LinesBefore + malformed.StartLine)
		case isMalformed: // a line that the program printed
		case err != nil:
			return nil, err
		case rows.LacksLineEnd() && t.isLaunch(row) && len(row) <= t.lastValue():
			t.cutShort = true
		default:
			line, _ := rows.FieldPos(0)
			t.add(row, f.LinesBefore+line)
		}
		if len(t.launches) > maxGathered { // the last may have more rows to come
			if err := emit(t.launches[:maxGathered], t.notation); err != nil {
				return nil, err
			}
			last := t.launches[maxGathered]
			t.launches, t.byKey = []*launch{last}, map[launchKey]*launch{last.key: last}
		}
	}
	return nil, ctx.Err()
}

func (t *table) field(row []string, column string) string {
	if i, ok := t.columns[column]; ok && i < len(row) {
		return strings.TrimSpace(row[i])
	}
	return ""
}

// lastValue is the last column that every launch's row reaches.
func (t *table) lastValue() int {
	if column, detailsPage := t.columns["metric value"]; detailsPage {
		return column
	}
	return len(t.columns) - 1
}

func (t *table) isLaunch(row []string) bool { return wholeNumber(t.field(row, "id")).Known() }

func (t *table) countMalformed(line int) {
	t.malformed++
	t.firstMalformed = cmp.Or(t.firstMalformed, line)
}

// hasFigures tells a row of totals from the row of units, and from a remark.
func (t *table) hasFigures(row []string) bool {
	return t.firstMetric >= 0 && len(row) > t.firstMetric && slices.ContainsFunc(row[t.firstMetric:], sheet.IsNumber)
}

func (t *table) add(row []string, line int) {
	_, detailsPage := t.columns["metric name"]
	sort := sheet.Classify(row, t.labels, t.mostLabels)
	switch named := t.isLaunch(row) && t.field(row, "kernel name") != "" && len(row) > t.firstMetric; {
	case sort == sheet.TotalsRow && t.hasFigures(row):
		t.totals++
		t.firstTotal = cmp.Or(t.firstTotal, line)
	case (sort == sheet.UnlabelledRow || !named && len(row) > t.lastValue()) && t.hasFigures(row):
		t.countMalformed(line)
	case named && detailsPage:
		value := cell{t.field(row, "metric value"), t.field(row, "metric unit"), line}
		t.keep(t.launchOf(row, "ncu-csv-details"), labelled(t.field(row, "metric name"), value.unit), value)
	case named:
		l := t.launchOf(row, "ncu-csv-raw")
		for name := range t.columns {
			if strings.Contains(name, "__") { // the other columns describe the launch
				t.keep(l, metricsByName[name], cell{t.field(row, name), t.field(t.units, name), line})
			}
		}
	case isHeader(sheet.Folded(row)):
		t.headers++
		names := sheet.Folded(row)
		t.columns, t.units = map[string]int{}, nil
		t.firstMetric = slices.IndexFunc(
			names,
			func(name string) bool { return name == "metric name" || strings.Contains(name, "__") },
		)
		for i, name := range names {
			t.columns[name] = i
		}
		t.labels = nil
		for _, name := range []string{"process name", "host name", "kernel name", "section name"} {
			t.labels = append(t.labels, sheet.Column(slices.Index(names, name)))
		}
	case t.units == nil && t.field(row, "id") == "" && len(row) > 1 && strings.TrimSpace(strings.Join(row, "")) != "":
		t.units = slices.Clone(row)
	}
}

func (t *table) launchOf(row []string, format string) *launch {
	field := func(column string) string { return strings.Clone(t.field(row, column)) } // lets go of the whole row
	key := launchKey{t.headers, field("id"), field("process id")}
	if t.byKey[key] == nil {
		t.mostLabels = max(t.mostLabels, sheet.CountLabels(row, t.labels))
		t.byKey[key] = &launch{
			key: key, format: format, name: field("kernel name"), host: field("host name"), capability: field("cc"),
			pid: key.pid, device: field("device"), stream: field("stream"),
			grid: field("grid size"), block: field("block size"), cells: map[metric]cell{},
		}
		t.launches = append(t.launches, t.byKey[key])
	}
	return t.byKey[key]
}

func (t *table) keep(l *launch, m metric, value cell) {
	t.notation.Observe(value.text)
	if _, repeated := l.cells[m]; m != "" && !repeated && !sheet.IsMissing(value.text) {
		l.cells[m] = cell{strings.Clone(value.text), strings.Clone(value.unit), value.line}
	}
}

// integers returns the runs of digits in a text such as "(256, 1, 1)".
func integers(text string) (numbers []int64) {
	for _, digits := range strings.FieldsFunc(text, func(r rune) bool { return r < '0' || r > '9' }) {
		if n, err := strconv.ParseInt(digits, 10, 64); err == nil {
			numbers = append(numbers, n)
		}
	}
	return numbers
}
