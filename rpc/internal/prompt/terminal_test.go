package prompt

import (
	"errors"
	"io"
	"os"
	"testing"

	"github.com/kernelight/kernelight/fixtures/testenv"
)

func TestAReleasedTerminalGivesOnlyRememberedAnswers(t *testing.T) {
	const remembered = "ops@n41's password: "
	screen, out, err := os.Pipe()
	testenv.Must(t, err)
	defer screen.Close()
	terminal := &Terminal{out: out, turn: make(chan struct{}, 1), accepted: map[string]string{remembered: "secret"}}
	terminal.Release(t.Context())

	conversation := terminal.Begin(t.Context(), func() func() { return func() {} })
	defer conversation.End(false)
	answer, err := conversation.Ask(remembered)
	testenv.Must(t, err)
	if answer != "secret" {
		t.Errorf("got the answer %q, want the remembered one", answer)
	}
	for _, question := range []string{remembered, "Verification code: ", "Continue connecting (yes/no)? "} {
		if _, err := conversation.Ask(question); !errors.Is(err, io.EOF) {
			t.Errorf("%q: got %v, want io.EOF", question, err)
		}
	}

	testenv.Must(t, out.Close())
	printed, err := io.ReadAll(screen)
	testenv.Must(t, err)
	if len(printed) > 0 {
		t.Errorf("it printed %q, want nothing", printed)
	}
}
