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
	s := behindHops(t)
	random := rand.New(rand.NewPCG(4, 3))
	pieces := append(strings.Split("'\"\\)` \n\r-*!;#}~名a", ""), "$(", "$HOME", "\xff")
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
	s := behindHops(t)
	input := strings.Repeat("exit 9\n", 100_000)
	got, err := s.ScriptWithInput(t.Context(), fmt.Sprintf("head -c %d | wc -l", len(input)), strings.NewReader(input))
	testenv.Must(t, err)
	if strings.TrimSpace(got) != "100000" {
		t.Errorf("the command read %q lines, want 100000", got)
	}
	if _, err := s.Run(t.Context(), "true"); err != nil {
		t.Errorf("the next command failed with %v, so the shell may have run the input", err)
	}
}

// commandError returns the Error that err must be, with the wanted exit status.
func commandError(t *testing.T, err error, wantStatus int) *Error {
	t.Helper()
	failure, ok := errors.AsType[*Error](err)
	if !ok || failure.Status != wantStatus {
		t.Fatalf("got %#v, want an Error with the status %d", err, wantStatus)
	}
	return failure
}

func TestAFailureHasOnlyItsOwnMessage(t *testing.T) {
	for name, runner := range map[string]Runner{"remote": behindHops(t), "local": Local{}} {
		_, err := runner.Run(t.Context(), "sh", "-c", "printf 'it broke' >&2; exit 3")
		if got := commandError(t, err, 3).Message; !strings.HasSuffix(got, "it broke") {
			t.Errorf("%s: got the message %q, want the command's", name, got)
		}
		_, err = runner.Enter(t.Context(), "no-such-program")
		if got := commandError(t, err, NotFound).Message; strings.Contains(got, "it broke") {
			t.Errorf("%s: got the message %q, want nothing of the earlier command's", name, got)
		}
	}
}

func TestAHungOrEndlessCommandIsGivenUp(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err := behindHops(t).Run(ctx, "sleep", "600")
	if !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a hung command: got %v, want the deadline's error", err)
	}
	_, err = behindHops(t).Run(t.Context(), "cat", "/dev/zero")
	if err == nil || !strings.Contains(err.Error(), "limit of 64 MiB") {
		t.Errorf("endless output: got %v, want an error that names the limit", err)
	}
}
