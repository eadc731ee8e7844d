package load

import (
	"crypto/rand"
	"fmt"
	"testing"
)

func TestErrorsGroupDespiteIDsAndNoneHidesUnderAnother(t *testing.T) {
	t.Parallel()
	var results []Result
	fail := func(status int, text string) {
		results = append(results, Result{Failure: &Failure{Kind: "status", Status: &status, Text: text}})
	}
	for i := range 25 {
		fail(500+i/23, "a fault of its own: "+string(rune('a'+i)))
	}
	for i := range 30 {
		const text = "request cmpl-%s, abcdefab-%04x-4fed-beef-abcdefabcdef, took %d.5 ms"
		fail(500, fmt.Sprintf(text, rand.Text(), i*2183, i))
	}
	fail(500, "out of memory")
	fail(500, "out of memory")
	groups := countErrors(results)
	if len(groups) != 21 {
		t.Fatalf("got %d groups, want 21: %+v", len(groups), groups)
	}
	for i, want := range map[int]string{
		0:  "30 true HTTP 500: " + results[25].Failure.Text,
		1:  "2 false HTTP 500: out of memory",
		2:  "1 false HTTP 500: a fault of its own: a",
		20: "7 false others: 7 rarer texts, of 5 × HTTP 500, 2 × HTTP 501",
	} {
		got := fmt.Sprintf("%d %v %s", groups[i].Count, groups[i].Varies, groups[i].Error())
		wantEqual(t, fmt.Sprintf("group %d's count, varies and error", i), got, want)
	}
}
