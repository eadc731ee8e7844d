package shell

import (
	"context"
	"io"
	"regexp"
	"slices"
	"sync"
)

// Sudo is the Runner whose commands run as root. Each command itself goes to sudo, and not a shell, since sudoers often
// allows only docker.
type Sudo struct {
	Shell *Shell
	// Ask returns a user's password. If it is nil, sudo may not ask for one.
	Ask func(user string) (string, error)
}

// Run runs a command through sudo, and returns its output.
func (s Sudo) Run(ctx context.Context, words ...string) (string, error) {
	words, done := s.wrap(words)
	defer done()
	return s.Shell.Script(ctx, Quote(words...))
}

// Enter is Shell.Enter through sudo.
func (s Sudo) Enter(ctx context.Context, words ...string) (*Shell, error) {
	words, done := s.wrap(words)
	defer done()
	return s.Shell.Enter(ctx, words...)
}

// wrap puts sudo before a command, and answers its password prompts on its standard input until done is called. The
// prompt holds a random marker, so that the program that sudo starts cannot imitate it.
func (s Sudo) wrap(words []string) (wrapped []string, done func()) {
	if s.Ask == nil {
		return slices.Concat([]string{"sudo", "-n", "--"}, words), func() {}
	}
	marker := NewMarker()
	prompt := regexp.MustCompile(marker + ` ([\w.@\\-]*)`)
	var mu sync.Mutex
	finished := false
	answer := func(user string) {
		password, err := s.Ask(user)
		s.Shell.stderr.hide(password)
		mu.Lock()
		defer mu.Unlock()
		switch {
		case finished: // A shell, and not sudo, would read the password now.
		case err != nil:
			s.Shell.Kill()
		default:
			_, _ = io.WriteString(s.Shell.Conn, password+"\n") // The reader will notice a broken connection.
		}
	}
	stop := s.Shell.stderr.listen(func(line string) bool {
		match := prompt.FindStringSubmatch(line)
		if match != nil {
			go answer(match[1])
		}
		return match != nil
	})
	return slices.Concat([]string{"sudo", "-S", "-p", marker + " %p\n", "--"}, words), func() {
		stop()
		mu.Lock()
		defer mu.Unlock()
		finished = true
	}
}
