package page

import (
	"fmt"
	"slices"
	"strings"

	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/trace"
)

// table is also every bar chart, so that a chart's figures can be read and copied.
type table struct {
	Title, Note string
	Key         []bar // of the bars' colours
	Head        []string
	Rows        [][]cell
	Sortable    bool
}

func (t *table) dropUnknownColumns() {
	for column := len(t.Head) - 1; column > 0; column-- {
		if slices.ContainsFunc(t.Rows, func(row []cell) bool { return row[column].Text != unknown }) {
			continue
		}
		t.Head = slices.Delete(t.Head, column, column+1)
		for i, row := range t.Rows {
			t.Rows[i] = slices.Delete(row, column, column+1)
		}
	}
}

type cell struct {
	Text, Tip, Class string
	Order            float64 // to sort by
	Bars             []bar
}

type bar struct {
	Class, Label string
	Share        float64 // of the cell's width
}

// Percent is the bar's width.
func (b bar) Percent() string { return fmt.Sprintf("%.2f", 100*min(max(b.Share, 0), 1)) }

func head(titles string) []string { return strings.Split(titles, "|") }

func name(text string) cell  { return cell{Text: text, Class: "name"} }
func chart(bars ...bar) cell { return cell{Class: "chart", Bars: bars} }

func figures(row []cell, texts ...string) []cell {
	for _, text := range texts {
		row = append(row, cell{Text: text})
	}
	return row
}

const unknown = "–"

var english = message.NewPrinter(language.English)

func count[N int | int64](n N) string { return english.Sprint(n) }
func duration(ns int64) string        { return format.Scaled(float64(ns), "ns", "µs", "ms", "s") }
func size(bytes int64) string {
	return format.Scaled(float64(bytes), "B", "kB", "MB", "GB", "TB", "PB")
}
func speed(bytes float64) string   { return size(int64(bytes)) + "/s" }
func percent(share float64) string { return fmt.Sprintf("%.1f%%", 100*share) }
func decimal(value float64) string { return english.Sprintf("%.2f", value) }
func asIs(text string) string      { return text }

func share[N int64 | float64](part, whole N) float64 {
	if whole == 0 {
		return 0
	}
	return float64(part) / float64(whole)
}

func known[T any](value *T, write func(T) string) string {
	if value == nil {
		return unknown
	}
	return write(*value)
}

func optional(value trace.Optional, write func(int64) string) string {
	if !value.Known() {
		return unknown
	}
	return write(value.Or(0))
}

func orZero[T any](value *T) (zero T) {
	if value == nil {
		return zero
	}
	return *value
}
