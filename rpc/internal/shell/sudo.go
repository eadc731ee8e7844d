package shell

import (
	"context"
	"io"
	"regexp"
	"slices"
	"sync"
)

// Sudo is a place where each command runs as root. The commands themselves go
// to sudo, not a shell, since sudoers often allows docker alone.
type Sudo struct {
	Shell *Shell
	// Ask returns a user's password. If it is nil, sudo may not ask for one.
	Ask func(user string) (string, error)
}

// Run is Place's.
func (s Sudo) Run(ctx context.Context, words ...string) (string, error) {
	words, done := s.wrap(words)
	defer done()
	return s.Shell.Script(ctx, Quote(words...))
}

// Enter is Place's.
func (s Sudo) Enter(ctx context.Context, words ...string) (*Shell, error) {
	words, done := s.wrap(words)
	defer done()
	return s.Shell.Enter(ctx, words...)
}

// wrap answers sudo's prompts, on its standard input, until done is called. The
// prompt is a secret, so that what sudo starts cannot ask in its name.
func (s Sudo) wrap(words []string) (wrapped []string, done func()) {
	if s.Ask == nil {
		return slices.Concat([]string{"sudo", "-n", "--"}, words), func() {}
	}
	marker := NewMarker()
	prompt := regexp.MustCompile(marker + ` ([\w.@\\-]*)`)
	var mu sync.Mutex
	over := false
	answer := func(user string) {
		password, err := s.Ask(user)
		s.Shell.stderr.hide(password)
		mu.Lock()
		defer mu.Unlock()
		switch {
		case over: // a shell would read the password now
		case err != nil:
			s.Shell.Kill()
		default:
			_, _ = io.WriteString(s.Shell.Conn, password+"\n") // the reader sees a broken link too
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
		over = true
	}
}
