package load

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// maxErrorGroups is how many groups of failures a level lists. The rarer ones share one more row.
const maxErrorGroups = 20

// ErrorCount is a group of requests that failed in the same way. Its text and its times are those of the first.
type ErrorCount struct {
	Failure
	Count     int   `json:"count"`
	StartNS   int64 `json:"start_ns"`
	ElapsedNS int64 `json:"elapsed_ns"`
	// Varies is set if the requests' texts differ in numbers or ids.
	Varies bool `json:"varies"`
}

// numberOrID matches a UUID, a word with a digit in it, or a run of capitals that is too long to be a word.
var numberOrID = regexp.MustCompile(
	`[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}|[[:alpha:]]*\d[[:alnum:].]*|[A-Z]{20,}`)

// countErrors groups the failures whose texts differ only in numbers or ids, and returns the largest group first.
func countErrors(results []Result) []ErrorCount {
	type groupKey struct {
		cause, text      string
		reusedConnection bool
	}
	groups := []ErrorCount{}
	indexOf := map[groupKey]int{}
	for i := range results {
		result := &results[i]
		failure := result.Failure
		if failure == nil {
			continue
		}
		pattern := numberOrID.ReplaceAllLiteralString(failure.Text, "#")
		key := groupKey{failure.cause(), pattern, failure.ReusedConnection}
		if _, seen := indexOf[key]; !seen {
			indexOf[key] = len(groups)
			first := ErrorCount{Failure: *failure, StartNS: result.Due.UnixNano(), ElapsedNS: int64(result.Ended)}
			groups = append(groups, first)
		}
		group := &groups[indexOf[key]]
		group.Count++
		group.Varies = group.Varies || group.Text != failure.Text
	}
	slices.SortStableFunc(groups, func(a, b ErrorCount) int { return cmp.Compare(b.Count, a.Count) })
	if len(groups) > maxErrorGroups+1 {
		return append(groups[:maxErrorGroups], mergeRareErrors(groups[maxErrorGroups:]))
	}
	return groups
}

// mergeRareErrors makes one group out of many. Its text counts the requests by cause.
func mergeRareErrors(rare []ErrorCount) ErrorCount {
	first := slices.MinFunc(rare, func(a, b ErrorCount) int { return cmp.Compare(a.StartNS, b.StartNS) })
	merged := ErrorCount{Failure: Failure{Kind: failedOthers}, StartNS: first.StartNS, ElapsedNS: first.ElapsedNS}
	byCause := map[string]int{}
	for _, group := range rare {
		merged.Count += group.Count
		byCause[group.cause()] += group.Count
	}
	var causes []string
	for _, cause := range slices.Sorted(maps.Keys(byCause)) {
		causes = append(causes, fmt.Sprintf("%d × %s", byCause[cause], cause))
	}
	merged.Text = fmt.Sprintf("%d rarer texts, of %s", len(rare), strings.Join(causes, ", "))
	return merged
}
