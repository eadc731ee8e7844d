package shell

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/kernelight/kernelight/fixtures/testenv"
)

// behindHops returns a shell behind three commands, each of which greets noisily.
func behindHops(t *testing.T) *Shell {
	t.Helper()
	noisy := []string{"sh", "-c", `printf 'Welcome\n\0no line end'; echo notice >&2; exec "$@"`, "hop"}
	s, err := Local{}.Enter(t.Context(), noisy...)
	for range 2 {
		testenv.Must(t, err)
		s, err = s.Enter(t.Context(), noisy...)
	}
	testenv.Must(t, err)
	t.Cleanup(s.Stop)
	return s
}

func TestAnyWordArrivesAsItIs(t *testing.T) {
	s, random := behindHops(t), rand.New(rand.NewPCG(4, 3))
	pieces := []string{
		"'",
		`"`,
		`\`,
		"$(",
		")",
		"`",
		" ",
		"\n",
		"\r",
		"-",
		"*",
		"!",
		";",
		"#",
		"}",
		"$HOME",
		"~",
		"名",
		"\xff",
		"a",
	}
	for range 300 {
		var word string
		for range random.IntN(8) {
			word += pieces[random.IntN(len(pieces))]
		}
		if got, err := s.Run(t.Context(), "printf", "<%s>", word); got != "<"+word+">" || err != nil {
			t.Fatalf("%q came back as %q, %v", word, got, err)
		}
	}
}

func TestInputReachesItsCommandAndNeverTheShell(t *testing.T) {
	s, input := behindHops(t), strings.Repeat("exit 9\n", 100_000)
	got, err := s.ScriptWithInput(t.Context(), fmt.Sprintf("head -c %d | wc -l", len(input)), strings.NewReader(input))
	if _, nextErr := s.Run(t.Context(), "true"); strings.TrimSpace(got) != "100000" || err != nil || nextErr != nil {
		t.Errorf("%q, %v, then %v", got, err, nextErr)
	}
}

func TestAFailureHasOnlyItsOwnWords(t *testing.T) {
	for name, place := range map[string]Runner{"far": behindHops(t), "here": Local{}} {
		_, err := place.Run(t.Context(), "sh", "-c", "printf 'it broke' >&2; exit 3")
		if failure, ok := errors.AsType[*Error](
			err,
		); !ok || failure.Status != 3 ||
			!strings.HasSuffix(failure.Message, "it broke") {
			t.Errorf("%s: %#v", name, err)
		}
		_, err = place.Enter(t.Context(), "no-such-program")
		if failure, ok := errors.AsType[*Error](
			err,
		); !ok || failure.Status != NotFound ||
			strings.Contains(failure.Message, "it broke") {
			t.Errorf("%s: %#v", name, err)
		}
	}
}

func TestAHungOrEndlessCommandIsGivenUp(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := behindHops(t).Run(ctx, "sleep", "600"); !errors.Is(err, context.DeadlineExceeded) {
		t.Error(err)
	}
	if _, err := behindHops(
		t,
	).Run(
		t.Context(),
		"cat",
		"/dev/zero",
	); err == nil ||
		!strings.Contains(err.Error(), "limit of 64 MiB") {
		t.Error(err)
	}
}
