package sheet

import (
	"strconv"
	"testing"

	"github.com/kernelight/kernelight/trace/internal/intake"
)

func TestRepeatsBeyondTheLimitAreAWarning(t *testing.T) {
	var repeats Repeats
	for range 2 {
		for row := range maxRemembered + 10 {
			repeats.Has([]string{strconv.Itoa(row)})
		}
	}
	if repeats.count != maxRemembered {
		t.Errorf("got %d repeats, want %d", repeats.count, maxRemembered)
	}
	var target intake.Target
	repeats.Warn(&target, "row(s)")
	if got := target.Warnings(); len(got) != 1 || got[0].ID != "repeated-rows" {
		t.Errorf("got %v, want repeated-rows", got)
	}
}
