package prompt

import (
	"context"
	"errors"
	"io"
	"testing"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/kernelight/kernelight/fixtures/testenv"
)

func TestAPasswordEndsAtEnterAndIsGivenUpAtCtrlD(t *testing.T) {
	for keys, want := range map[string]error{"a b \r": nil, "\x04": io.EOF, "half\x04\x04": io.EOF} {
		keyboard, tty, err := pty.Open()
		testenv.Must(t, err)
		defer keyboard.Close()
		echoes := func() bool {
			state, err := unix.IoctlGetTermios(int(keyboard.Fd()), getTermios)
			return err == nil && state.Lflag&unix.ECHO != 0
		}
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		go func() {
			for echoes() && ctx.Err() == nil {
				time.Sleep(time.Millisecond)
			}
			_, _ = keyboard.WriteString(keys)
		}()
		terminal := &Terminal{in: tty, out: tty, turn: make(chan struct{}, 1)}
		answer, err := terminal.Begin(ctx, func() func() { return func() {} }).Ask("password: ")
		if !errors.Is(err, want) {
			t.Errorf("%q: got the error %v, want %v", keys, err, want)
		}
		if err == nil && answer != "a b " {
			t.Errorf("%q: got the answer %q, want %q", keys, answer, "a b ")
		}
		if !echoes() {
			t.Errorf("%q: echo is still off", keys)
		}
		terminal.Close()
	}
}
