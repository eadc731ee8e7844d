package importkit

import (
	"testing"
)

func TestUTF8IsValidatedWhereverReadsSplitIt(t *testing.T) {
	t.Parallel()
	for text, wantInvalid := range map[string]bool{
		"aé显😀z":              false,
		"a\xcf\xd4\xb4\xe6z": true,
		"显\xe6\x98z":         true,
		"\x80abc":            true,
	} {
		for size := 1; size <= len(text); size++ {
			var validator utf8Validator
			gotInvalid := false
			for start := 0; start < len(text) && !gotInvalid; start += size {
				gotInvalid = !validator.continuesValidly([]byte(text[start:min(start+size, len(text))]))
			}
			if gotInvalid != wantInvalid {
				t.Errorf("%q in reads of %d bytes: got invalid = %v, want %v", text, size, gotInvalid, wantInvalid)
			}
		}
	}
}
