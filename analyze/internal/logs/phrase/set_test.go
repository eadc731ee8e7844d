package phrase

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func findAll(set *Set, log string) []Match {
	var text Text
	text.Reset([]byte(log))
	return set.Find(&text, 0, text.SplitUpTo(len(log)), nil)
}

func TestALongPhraseIsFoundOnceWithAnyTwoEdits(t *testing.T) {
	t.Parallel()
	const phrase = "no kernel target is available for that executor"
	set := NewSet([]string{phrase}, "")
	random := rand.New(rand.NewPCG(1, 1))
	for range 2000 {
		damaged := []byte(phrase)
		for range 2 {
			at := random.IntN(len(damaged))
			removed, inserted := random.IntN(2), random.IntN(2)
			damaged = slices.Replace(damaged, at, at+removed, slices.Repeat([]byte("y"), inserted)...)
		}
		damaged = slices.Insert(damaged, random.IntN(len(damaged)), '\n')
		if matches := findAll(set, "first\nzzzz "+string(damaged)+" zzzz"); len(matches) != 1 {
			t.Fatalf("%q: got the matches %v, want one", damaged, matches)
		}
	}
}

func TestDamageMatchesButADifferentPhraseDoesNot(t *testing.T) {
	t.Parallel()
	set := NewSet([]string{
		"the device gave error code 507015",
		"out of memory",
		"uncorrectable ECC error",
		"callback took too long to come",
	}, "")
	for log, want := range map[string]int{
		"the device gave error code 507011": 0,
		"the_device gave err0r code 5O7Ol5": 1,
		"out of memery":                     0,
		"OUT 0F MEM0RY":                     1,
		"out of rnernory":                   1,
		"a correctable ECC error":           0,
		"callback took t\n\nng to come":     1,
		"callback took t ng to come":        0,
		"callback took too long\nzzzz":      0,
	} {
		if got := len(findAll(set, log)); got != want {
			t.Errorf("%q: got %d matches, want %d", log, got, want)
		}
	}
}

func TestAPhraseOfAnyLengthIsFoundAtAnyOffset(t *testing.T) {
	t.Parallel()
	const letters, filler = "acdefhjkprtxyacefhkprtydxjcfkrtaeh", "mw_3467-77"
	for size := minPhraseSize; size <= len(letters); size++ {
		set := NewSet([]string{letters[:size]}, "")
		for offset := range len(filler) {
			for _, after := range []string{"", "7", "m"} {
				log := filler[:offset] + letters[:size] + after
				if matches := findAll(set, log); len(matches) != 1 {
					t.Fatalf("%q: got the matches %v, want one", log, matches)
				}
			}
		}
	}
}

func TestFoldingByPairsAgreesWithFoldingByBytes(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(2, 2))
	for range 2000 {
		var text, want []byte
		for range random.IntN(40) {
			choices := []byte{byte(random.IntN(256)), 'm', 'W'} // The last two fold to two bytes each.
			c := choices[random.IntN(len(choices))]
			text = append(text, c)
			want = append(want, Fold(string([]byte{c}))...)
		}
		if got := Fold(string(text)); !slices.Equal(got, want) {
			t.Fatalf("%q: got %q, want %q", text, got, want)
		}
	}
}
