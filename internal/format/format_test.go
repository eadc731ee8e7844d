package format

import (
	"fmt"
	"strings"
	"testing"
)

func check(t *testing.T, what, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("%s is\n%s\nwant\n%s", what, got, want)
	}
}

func TestQuantitiesHaveThreeSignificantDigits(t *testing.T) {
	for nanoseconds, want := range map[int64]string{
		999: "999 ns", 1000: "1.00 µs", 9_996: "10.0 µs", 999_600: "1.00 ms", -1_250_000: "-1.25 ms", 4321e9: "4,321 s",
	} {
		check(t, fmt.Sprint("the duration ", nanoseconds), Duration(nanoseconds), want)
	}
	check(t, "a lifetime total", Bytes(2_500_000_000_000_000_000), "2.50 EB")
	check(t, "a rate that does not fit an int64", Bandwidth(2e19), "20.0 EB/s")
}

func TestWrapKeepsFlagsWhole(t *testing.T) {
	check(t, "the wrapped text", strings.Join(Wrap("pass --fail-on warning", 10, 10), "|"), "pass|--fail-on|warning")
}

// exampleSection has a column of each kind, and a name that needs escaping.
func exampleSection() Section {
	table := Table{
		Help: "How to read it.",
		Columns: []Column{
			{Name: "worker"},
			ChartColumn(4),
			{Name: "busy", Numeric: true, BarClass: ComputeBar},
			{Name: "host", Extra: true},
			{Name: "power"},
		},
	}
	table.AddChartRow([]Bar{{Class: ComputeBar, Share: 0.5}, {Class: IdleBar, Share: 0.5}}, "a|b\x1b", "50%", "n1",
		Unknown)
	table.DropUnknownColumns()
	section := Section{Title: "Time"}
	section.AddTable(table)
	section.AddTable(Table{Title: "A table with no rows"})
	section.AddNote("%d worker", 1)
	return section
}

func TestTextDrawsBarsAndLeavesOutExtraColumns(t *testing.T) {
	section := exampleSection()
	check(t, "the text", section.Text(), `Time
  worker         busy █
  a|b\x1b  ██··     50%
  1 worker
`)
}

func TestMarkdownHasExtraColumnsAndNoBars(t *testing.T) {
	section := exampleSection()
	check(t, "the Markdown", section.Markdown(), `## Time

How to read it.

| worker | busy | host |
|---|---|---|
| a\|b\\x1b | 50% | n1 |

1 worker
`)
}

func TestALimiterRecordsOnlyWhatItShortens(t *testing.T) {
	for _, c := range []struct {
		limiter Limiter
		limit   int
		want    string
	}{
		{Limiter{}, 2, "[1 2] true"},
		{Limiter{}, 3, "[1 2 3] false"},
		{Limiter{Detail: true}, 2, "[1 2 3] false"},
	} {
		items := Limit(&c.limiter, []int{1, 2, 3}, c.limit)
		check(t, "the items and whether they were abridged", fmt.Sprint(items, c.limiter.Abridged), c.want)
	}
}

func TestMergeJSONKeepsOrderAndAngleBrackets(t *testing.T) {
	merged, err := MergeJSON(map[string]string{"b": "f<int>"}, struct{}{}, map[string]int{"a": 1})
	if err != nil {
		t.Fatal(err)
	}
	check(t, "the merged object", string(merged), `{"b":"f<int>","a":1}`)
}
