package ncu

import (
	"context"
	"encoding/csv"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/trace/internal/csvtable"
	"github.com/kernelight/kernelight/trace/internal/importkit"
)

// maxBufferedLaunches bounds memory. Within so many launches, a spreadsheet may have sorted the rows in any way.
const maxBufferedLaunches = 20_000

// labelColumnNames are the columns in which a launch's row has text, and a row of totals does not.
var labelColumnNames = []string{"process name", "host name", "kernel name", "section name"}

// launch is what the file says of one run of a kernel, still as text.
type launch struct {
	key    launchKey
	format string // It is the worker's format, which names the page.

	kernelName, host  string
	device, stream    string
	computeCapability string
	grid, block       string
	cells             map[metric]metricCell
}

// launchKey identifies a launch within a file.
type launchKey struct {
	tableNumber int // Concatenated files repeat their ids.
	id, pid     string
}

// metricCell is a metric's value as the file spells it, with the line that it is on.
type metricCell struct {
	text, unit string
	line       int
}

// rowParser collects rows into launches. It leaves their numbers as text, because only many rows together show
// which decimal mark the file uses.
type rowParser struct {
	launches    []*launch
	launchByKey map[launchKey]*launch
	style       csvtable.NumberStyle

	// These describe the latest header.
	tableNumber   int
	columnIndexes map[string]int
	// firstMetricColumn is one that a launch's rows reach, unlike the small tables that some sections print.
	firstMetricColumn int
	unitsRow          []string // It is the raw page's second header row.
	labelColumns      []csvtable.Column

	maxLabels         int // It is the most label columns that a launch's row has filled.
	malformed, totals csvtable.RowCount
	isTruncated       bool
}

// parse reads the whole table, and passes its launches to write, many at a time.
func (p *rowParser) parse(
	ctx context.Context, table *csvtable.Table, write func([]*launch, csvtable.NumberStyle) error,
) error {
	reader, err := table.NewRowReader()
	if err != nil {
		return err
	}
	for ctx.Err() == nil {
		row, err := reader.Read()
		parseErr, isMalformed := errors.AsType[*csv.ParseError](err)
		switch {
		case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
			p.isTruncated = p.isTruncated || errors.Is(err, io.ErrUnexpectedEOF)
			return write(p.launches, p.style)
		case isMalformed && p.hasLaunchID(row):
			p.malformed.Add(table.LinesBeforeHeader + parseErr.StartLine)
		case isMalformed: // The profiled program printed this line.
		case err != nil:
			return err
		case reader.LacksLineEnd() && p.hasLaunchID(row) && len(row) <= p.lastRequiredColumn():
			p.isTruncated = true
		default:
			line, _ := reader.FieldPos(0)
			p.addRow(row, table.LinesBeforeHeader+line)
		}
		if len(p.launches) > maxBufferedLaunches {
			if err := write(p.launches[:maxBufferedLaunches], p.style); err != nil {
				return err
			}
			last := p.launches[maxBufferedLaunches] // It stays, because more of its rows may follow.
			p.launches = []*launch{last}
			p.launchByKey = map[launchKey]*launch{last.key: last}
		}
	}
	return ctx.Err()
}

// cell returns a row's cell in the named column, or "" if there is none.
func (p *rowParser) cell(row []string, column string) string {
	if i, found := p.columnIndexes[column]; found && i < len(row) {
		return strings.TrimSpace(row[i])
	}
	return ""
}

// lastRequiredColumn returns the index of the last column that every complete row of a launch reaches.
func (p *rowParser) lastRequiredColumn() int {
	if column, isDetailsPage := p.columnIndexes["metric value"]; isDetailsPage {
		return column
	}
	return len(p.columnIndexes) - 1
}

func (p *rowParser) hasLaunchID(row []string) bool { return parseInteger(p.cell(row, "id")).Known() }

// hasMetricValues reports whether a row has a number where metrics are. The row of units and remarks have none.
func (p *rowParser) hasMetricValues(row []string) bool {
	first := p.firstMetricColumn
	return first >= 0 && len(row) > first && slices.ContainsFunc(row[first:], csvtable.IsNumber)
}

// addRow takes the row at a line of the file. It may be a launch's, a header, the units, totals or a remark.
func (p *rowParser) addRow(row []string, line int) {
	_, isDetailsPage := p.columnIndexes["metric name"]
	kind := csvtable.ClassifyRow(row, p.labelColumns, p.maxLabels)
	isLaunch := p.hasLaunchID(row) && p.cell(row, "kernel name") != "" && len(row) > p.firstMetricColumn
	lacksIdentity := kind == csvtable.UnlabelledRow || !isLaunch && len(row) > p.lastRequiredColumn()
	switch {
	case kind == csvtable.TotalsRow && p.hasMetricValues(row):
		p.totals.Add(line)
	case lacksIdentity && p.hasMetricValues(row):
		p.malformed.Add(line)
	case isLaunch && isDetailsPage:
		p.addDetailsRow(row, line)
	case isLaunch:
		p.addRawRow(row, line)
	case isHeader(csvtable.NormalizeAll(row)):
		p.startTable(csvtable.NormalizeAll(row))
	case p.unitsRow == nil && p.mayHoldUnits(row):
		p.unitsRow = slices.Clone(row)
	}
}

func (p *rowParser) mayHoldUnits(row []string) bool {
	isEmpty := strings.TrimSpace(strings.Join(row, "")) == ""
	return p.cell(row, "id") == "" && len(row) > 1 && !isEmpty
}

// isRawMetricName reports whether a column of the raw page holds a metric, such as gpu__time_duration.sum.
// Its other columns describe the launch.
func isRawMetricName(name string) bool { return strings.Contains(name, "__") }

// startTable makes a header's normalized names the current columns.
func (p *rowParser) startTable(columns []string) {
	p.tableNumber++
	p.unitsRow = nil
	p.columnIndexes = map[string]int{}
	for i, name := range columns {
		p.columnIndexes[name] = i
	}
	p.firstMetricColumn = slices.IndexFunc(columns, func(name string) bool {
		return name == "metric name" || isRawMetricName(name)
	})
	p.labelColumns = nil
	for _, name := range labelColumnNames {
		p.labelColumns = append(p.labelColumns, csvtable.Column(slices.Index(columns, name)))
	}
}

func (p *rowParser) addDetailsRow(row []string, line int) {
	value := metricCell{text: p.cell(row, "metric value"), unit: p.cell(row, "metric unit"), line: line}
	p.storeMetric(p.launchOf(row, "ncu-csv-details"), metricForLabel(p.cell(row, "metric name"), value.unit), value)
}

func (p *rowParser) addRawRow(row []string, line int) {
	l := p.launchOf(row, "ncu-csv-raw")
	for name := range p.columnIndexes {
		if isRawMetricName(name) {
			value := metricCell{text: p.cell(row, name), unit: p.cell(p.unitsRow, name), line: line}
			p.storeMetric(l, metricByName[name], value)
		}
	}
}

// launchOf returns the launch that a row belongs to, and adds that launch if this is its first row.
func (p *rowParser) launchOf(row []string, format string) *launch {
	// A cell is copied, because it would otherwise keep its whole row in memory.
	copyCell := func(column string) string { return strings.Clone(p.cell(row, column)) }
	key := launchKey{tableNumber: p.tableNumber, id: copyCell("id"), pid: copyCell("process id")}
	if l := p.launchByKey[key]; l != nil {
		return l
	}
	p.maxLabels = max(p.maxLabels, csvtable.CountLabels(row, p.labelColumns))
	l := &launch{
		key:               key,
		format:            format,
		kernelName:        copyCell("kernel name"),
		host:              copyCell("host name"),
		device:            copyCell("device"),
		stream:            copyCell("stream"),
		computeCapability: copyCell("cc"),
		grid:              copyCell("grid size"),
		block:             copyCell("block size"),
		cells:             map[metric]metricCell{},
	}
	p.launchByKey[key] = l
	p.launches = append(p.launches, l)
	return l
}

// storeMetric keeps a launch's first value for a metric. The metric is "" if the importer does not keep it, and its
// value then serves only to show the file's decimal mark.
func (p *rowParser) storeMetric(l *launch, m metric, value metricCell) {
	p.style.Observe(value.text)
	if _, stored := l.cells[m]; m == "" || stored || csvtable.IsMissing(value.text) {
		return
	}
	l.cells[m] = metricCell{text: strings.Clone(value.text), unit: strings.Clone(value.unit), line: value.line}
}

// warn gives the target a warning for each kind of row that was left out.
func (p *rowParser) warn(target *importkit.Target) {
	const advice = "Export it again with ncu --import REPORT --csv."
	if p.isTruncated {
		target.Warnf(importkit.TruncatedInput, advice,
			"it is cut short; kept the %d launches before the cut", target.Events)
	}
	if p.malformed.Rows > 0 {
		target.Warnf(importkit.MalformedEvents, advice,
			"left out %d malformed or unfinished row(s), the first at line %d", p.malformed.Rows, p.malformed.FirstLine)
	}
	csvtable.WarnOfTotals(target, p.totals)
}
