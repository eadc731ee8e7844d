package load

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

const maxKindsOfError = 20

// ErrorCount is the requests that failed alike. The text and the times are the first one's.
type ErrorCount struct {
	Failure
	Count     int   `json:"count"`
	StartNS   int64 `json:"start_ns"`
	ElapsedNS int64 `json:"elapsed_ns"`
	// Varies is set if their texts differ, in numbers or ids.
	Varies bool `json:"varies"`
}

// A UUID, a word with a digit in it, or a run of capitals too long to be a word.
var numberOrID = regexp.MustCompile(
	`[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}|[[:alpha:]]*\d[[:alnum:].]*|[A-Z]{20,}`,
)

// countErrors returns the commonest first.
func countErrors(results []Result) []ErrorCount {
	type likeness struct {
		cause, text string
		reused      bool
	}
	counts, rows := []ErrorCount{}, map[likeness]int{}
	for i := range results {
		failure := results[i].Failure
		if failure == nil {
			continue
		}
		key := likeness{
			failure.cause(),
			numberOrID.ReplaceAllLiteralString(failure.Text, "#"),
			failure.ReusedConnection,
		}
		row, seen := rows[key]
		if !seen {
			row, rows[key] = len(counts), len(counts)
			counts = append(
				counts,
				ErrorCount{Failure: *failure, StartNS: results[i].Due.UnixNano(), ElapsedNS: int64(results[i].Ended)},
			)
		}
		counts[row].Count++
		counts[row].Varies = counts[row].Varies || counts[row].Text != failure.Text
	}
	slices.SortStableFunc(counts, func(a, b ErrorCount) int { return cmp.Compare(b.Count, a.Count) })
	if len(counts) > maxKindsOfError+1 {
		return append(counts[:maxKindsOfError], mergeRareErrors(counts[maxKindsOfError:]))
	}
	return counts
}

// mergeRareErrors makes one row of many, and names their causes.
func mergeRareErrors(rest []ErrorCount) ErrorCount {
	first := slices.MinFunc(rest, func(a, b ErrorCount) int { return cmp.Compare(a.StartNS, b.StartNS) })
	row, byCause := ErrorCount{
		Failure:   Failure{Kind: "others"},
		StartNS:   first.StartNS,
		ElapsedNS: first.ElapsedNS,
	}, map[string]int{}
	for _, e := range rest {
		row.Count += e.Count
		byCause[e.cause()] += e.Count
	}
	var causes []string
	for _, cause := range slices.Sorted(maps.Keys(byCause)) {
		causes = append(causes, fmt.Sprintf("%d × %s", byCause[cause], cause))
	}
	row.Text = fmt.Sprintf("%d rarer texts, of %s", len(rest), strings.Join(causes, ", "))
	return row
}
