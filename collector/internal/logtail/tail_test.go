package logtail

import (
	"strings"
	"testing"

	"github.com/kernelight/kernelight/fixtures/testenv"
)

func TestTailSkipsAFloodUpToALineEnd(t *testing.T) {
	log := "prompt: " + strings.Repeat("x", maxBytesPerPoll) + "\nlast\n"
	var tail Tail
	defer tail.Close()
	testenv.Must(t, tail.Follow("a", testenv.WriteFile(t, t.TempDir(), "a.log", []byte(log)), true))
	got := ""
	tail.Poll(func(_ string, text []byte) { got += string(text) })
	if want := "\nlast\n"; got != want {
		t.Errorf("got %.40q, want %q", got, want)
	}
}
