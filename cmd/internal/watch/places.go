package watch

import (
	"cmp"
	"fmt"
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/trace"
)

const (
	mostNotes = 4096
	// forgetTime is how long a place that is no longer tried, such as a deleted pod, is still reported.
	forgetTime = 20 * time.Minute
)

// places knows which are being watched, and tells the user what changes. It holds that
// back at first, since the command's error says it all if no place can be watched.
type places struct {
	out   *console.Console
	begun chan struct{}
	begin func()

	mu       sync.Mutex
	all      map[string]place
	said     map[string]bool
	held     []string
	released bool
}

type place struct {
	failure string
	at      time.Time
}

func newPlaces(out *console.Console) *places {
	p := &places{out: out, begun: make(chan struct{}), all: map[string]place{}, said: map[string]bool{}}
	p.begin = sync.OnceFunc(func() { close(p.begun) })
	return p
}

func (p *places) set(name string, failure error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now, before := place{at: time.Now()}, p.all[name]
	if failure != nil {
		now.failure = failure.Error()
	} else {
		p.begin()
	}
	p.all[name] = now
	switch {
	case now.failure == before.failure:
	case failure != nil:
		p.say("warning: " + now.failure)
	default:
		p.say(fmt.Sprintf("Watching %s again.", cmp.Or(name, "this machine")))
	}
}

// up reports whether each place is being watched.
func (p *places) up() map[string]bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.all, func(_ string, at place) bool { return at.failure != "" && time.Since(at.at) > forgetTime })
	up := map[string]bool{}
	for name, at := range p.all {
		up[name] = at.failure == ""
	}
	return up
}

func (p *places) announce(w trace.Worker) {
	name := w.Role + " " + w.Replica
	if w.Rank.Known() {
		name += " rank " + w.Rank.String()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if !w.SharesProcessWith.Known() {
		p.say(strings.Join(strings.Fields(fmt.Sprintf("Found %s pid %s on %s.", name, w.PID, w.Host)), " "))
	}
}

func (p *places) noteOnce(note string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.said) == mostNotes {
		clear(p.said)
	}
	if !p.said[note] {
		p.said[note] = true
		p.say(note)
	}
}

func (p *places) say(note string) {
	if p.released {
		p.out.Say("%s", note)
	} else if len(p.held) < mostNotes {
		p.held = append(p.held, note)
	}
}

func (p *places) releaseNotes(noWorkers bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.released = true
	for _, note := range p.held {
		p.say(note)
	}
	p.held = nil
	if noWorkers {
		p.say("There is no worker yet. Any that starts will be taken up.")
	}
}
