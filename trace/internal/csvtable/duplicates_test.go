package csvtable

import (
	"strconv"
	"testing"

	"github.com/kernelight/kernelight/trace/internal/importkit"
)

func TestDuplicatesBeyondTheLimitAreAWarning(t *testing.T) {
	t.Parallel()
	var detector DuplicateDetector
	for range 2 {
		for row := range maxRememberedRows + 10 {
			detector.IsDuplicate([]string{strconv.Itoa(row)})
		}
	}
	if detector.duplicates != maxRememberedRows {
		t.Errorf("got %d duplicates, want %d", detector.duplicates, maxRememberedRows)
	}
	var target importkit.Target
	detector.Warn(&target, "row(s)")
	if got := target.Warnings(); len(got) != 1 || got[0].ID != "repeated-rows" {
		t.Errorf("got %v, want repeated-rows", got)
	}
}
