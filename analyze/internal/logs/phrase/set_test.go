package phrase

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func find(set *Set, log string) []Hit {
	var text Text
	text.Reset([]byte(log))
	return set.Find(&text, 0, text.SplitUpTo(len(log)), nil)
}

func TestALongPhraseIsFoundOnceWithAnyTwoEdits(t *testing.T) {
	const phrase = "no kernel target is available for that executor"
	set, random := NewSet([]string{phrase}, ""), rand.New(rand.NewPCG(1, 1))
	for range 2000 {
		damaged := []byte(phrase)
		for range 2 {
			at := random.IntN(len(damaged))
			damaged = slices.Replace(damaged, at, at+random.IntN(2), []byte("y")[:random.IntN(2)]...)
		}
		damaged = slices.Insert(damaged, random.IntN(len(damaged)), '\n')
		if hits := find(set, "first\nzzzz "+string(damaged)+" zzzz"); len(hits) != 1 {
			t.Fatalf("%q: %v", damaged, hits)
		}
	}
}

func TestWhatIsAnotherPhrase(t *testing.T) {
	set := NewSet(
		[]string{
			"the device gave error code 507015",
			"out of memory",
			"uncorrectable ECC error",
			"callback took too long to come",
		},
		"",
	)
	for log, want := range map[string]int{
		"the device gave error code 507011": 0, "the_device gave err0r code 5O7Ol5": 1, "out of memery": 0, "OUT 0F MEM0RY": 1, "out of rnernory": 1,
		"a correctable ECC error": 0, "callback took t\n\nng to come": 1, "callback took t ng to come": 0, "callback took too long\nzzzz": 0,
	} {
		if hits := find(set, log); len(hits) != want {
			t.Errorf("%q: %v", log, hits)
		}
	}
}

func TestAPhraseOfAnyLengthIsFoundAtAnyPlace(t *testing.T) {
	const letters = "acdefhjkprtxyacefhkprtydxjcfkrtaeh"
	for size := leastSize; size <= len(letters); size++ {
		set := NewSet([]string{letters[:size]}, "")
		for before := range 10 {
			for _, after := range []string{"", "7", "m"} {
				if log := "mw_3467-77"[:before] + letters[:size] + after; len(find(set, log)) != 1 {
					t.Fatalf("%q: %v", log, find(set, log))
				}
			}
		}
	}
}

func TestFoldingByPairsAgreesWithFoldingByBytes(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	for range 2000 {
		var text, want []byte
		for range random.IntN(40) {
			c := []byte{byte(random.IntN(256)), 'm', 'W'}[random.IntN(3)]
			text, want = append(text, c), append(want, Fold(string([]byte{c}))...)
		}
		if got := Fold(string(text)); !slices.Equal(got, want) {
			t.Fatalf("%q gives %q, not %q", text, got, want)
		}
	}
}
