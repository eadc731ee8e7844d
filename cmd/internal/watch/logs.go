package watch

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/cmd/internal/diagnose"
	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/internal/finding"
)

const (
	bytesOfOneLog, bytesOfAllLogs = 1 << 20, 32 << 20
	mostLogs                      = 512
	checkTime, listTime           = time.Second, 3 * time.Second
)

// logs keeps each one's latest lines, and runs the rules over those that are new.
type logs struct {
	ctx       context.Context
	paths     []string
	files     collector.Tail
	diagnoser *analyze.Diagnoser

	checked, listed time.Time

	mu      sync.Mutex
	tails   map[string]*tail
	ours    map[string]bool // absolute paths, which the agent may follow too
	changed bool
}

type tail struct {
	text []byte
	// judged is how many of its lines have raised an alarm, or were there when one was passed over.
	judged int
	// dropped is how many lines came before the text.
	dropped int
	// skipping is set until the end of a line that was too long to keep.
	skipping bool
	grown    time.Time
}

var newline = []byte("\n")

// append keeps the text within a limit. It masks prompts before it drops lines, since the rest of a prompt
// cannot be told from any other text once its first line has gone.
func (t *tail) append(text []byte, limit int) {
	if t.skipping {
		end := bytes.IndexByte(text, '\n')
		if end < 0 {
			return
		}
		text, t.skipping = text[end:], false
	}
	t.text = append(t.text, text...)
	if len(t.text) <= limit {
		return
	}
	kept := limit * 3 / 4
	whole := bytes.LastIndexByte(t.text, '\n') + 1
	if len(t.text)-whole > kept/2 {
		t.skipping, whole = true, len(t.text)
	}
	masked := append(analyze.MaskPrompts(t.text[:whole]), t.text[whole:]...)
	if t.skipping { // The long line's beginning is kept, as far as there is room.
		lastLine := bytes.LastIndexByte(masked, '\n') + 1
		masked = masked[:min(len(masked), lastLine+kept/2)]
	}
	for len(masked) > kept {
		_, masked, _ = bytes.Cut(masked, newline)
		t.dropped, t.judged = t.dropped+1, max(t.judged-1, 0)
	}
	t.text = bytes.Clone(masked)
}

// afterLines returns a text without its first lines.
func afterLines(text []byte, count int) []byte {
	for range count {
		_, text, _ = bytes.Cut(text, newline)
	}
	return text
}

func openLogs(ctx context.Context, paths, rules []string) (*logs, error) {
	diagnoser, err := analyze.NewDiagnoser(ctx, rules...)
	if err != nil {
		return nil, err
	}
	l := &logs{
		ctx:       context.WithoutCancel(ctx),
		diagnoser: diagnoser,
		tails:     map[string]*tail{},
		ours:      map[string]bool{},
	}
	for _, path := range paths {
		switch info, err := os.Stat(path); {
		case path == "-":
			go l.stream("stdin", os.Stdin)
		case errors.Is(err, fs.ErrNotExist):
			return nil, fmt.Errorf(
				"--logs: there is no %s on this machine; for a log that is yet to come, name its folder",
				path,
			)
		case err != nil:
			return nil, err
		case info.IsDir() || info.Mode().IsRegular():
			l.paths = append(l.paths, path)
		default: // a pipe, which may not open until it has a writer
			go func() {
				if pipe, err := os.Open(path); err == nil {
					l.stream(path, pipe)
				}
			}()
		}
	}
	return l, l.list(false)
}

func (l *logs) close() { l.files.Close() }

func (l *logs) stream(name string, from io.Reader) {
	for piece := make([]byte, 64<<10); ; {
		n, err := from.Read(piece)
		l.add(name, piece[:n])
		if err != nil {
			return
		}
	}
}

// list follows the files that are new. What they held when we began is history.
func (l *logs) list(fromStart bool) (failure error) {
	const mostFiles = 200 // which leaves room for new ones
	count := 0
	for _, path := range l.paths {
		for _, name := range diagnose.Growing(l.ctx, path) {
			count++
			if count > mostFiles && !fromStart {
				return fmt.Errorf("--logs: there are over %d logs; name fewer", mostFiles)
			}
			if err := l.files.Follow(name, name, fromStart); name == path {
				failure = errors.Join(failure, err)
			}
			target, _ := filepath.EvalSymlinks(name)
			if absolute, _ := filepath.Abs(target); len(l.ours) < mostLogs {
				l.mu.Lock()
				l.ours[absolute] = true
				l.mu.Unlock()
			}
		}
	}
	return failure
}

func (l *logs) addFromAgent(name string, text []byte) {
	l.mu.Lock()
	isOurs := l.ours[name]
	l.mu.Unlock()
	if !isOurs {
		l.add(name, text)
	}
}

func (l *logs) add(name string, text []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	t := l.tails[name]
	if len(text) == 0 || t == nil && len(l.tails) == mostLogs {
		return
	}
	if t == nil {
		t = &tail{}
		l.tails[name] = t
	}
	t.grown, l.changed = time.Now(), true
	t.append(text, min(bytesOfOneLog, bytesOfAllLogs/len(l.tails)))
}

// check returns an alarm for each cause that the unjudged lines show.
func (l *logs) check(now time.Time, age time.Duration, last bool) (alarms []alarm) {
	if now.Sub(l.listed) >= listTime {
		l.listed = now
		_ = l.list(true) // a file that has gone may come back
	}
	l.files.Poll(l.add)
	if now.Sub(l.checked) < checkTime && !last {
		return nil
	}
	l.checked = now
	tails := map[string]tail{}
	l.mu.Lock()
	maps.DeleteFunc(l.tails, func(_ string, t *tail) bool { return now.Sub(t.grown) > age })
	for name, t := range l.tails {
		if l.changed {
			tails[name] = *t // Its text is only ever appended to, or replaced.
		}
	}
	l.changed = false
	l.mu.Unlock()
	texts := map[string][]byte{}
	for name, t := range tails {
		unjudged := t.text
		if t.judged > 0 { // A prompt may have begun in the judged lines.
			unjudged = afterLines(analyze.MaskPrompts(t.text), t.judged)
		}
		if len(unjudged) > 0 {
			texts[name] = unjudged
		}
	}
	if len(texts) == 0 {
		return nil
	}
	for _, f := range causesIn(l.read(texts).Diagnose()) {
		alarms = append(alarms, alarm{Finding: f, reason: byLog, at: now})
	}
	if len(alarms) > 0 {
		l.mu.Lock()
		defer l.mu.Unlock()
		for name, read := range tails {
			t := l.tails[name]
			t.judged = max(read.dropped+bytes.Count(read.text, newline)-t.dropped, 0)
		}
	}
	return alarms
}

func causesIn(diagnosis *analyze.Diagnosis) []finding.Finding {
	return slices.DeleteFunc(diagnosis.Findings, func(f finding.Finding) bool {
		return f.ID == "unknown-cause" || f.ID == analyze.LogNotRead || f.ID == analyze.MaskedError
	})
}

func (l *logs) read(texts map[string][]byte) *analyze.Diagnoser {
	l.diagnoser.Reset()
	for _, name := range slices.Sorted(maps.Keys(texts)) {
		_ = l.diagnoser.Read(l.ctx, name, bytes.NewReader(texts[name])) // what is no text shows no cause
	}
	return l.diagnoser
}

// snapshot returns the lines that are kept, by the names of the files that a trace holds them in.
func (l *logs) snapshot() map[string][]byte {
	l.files.Poll(l.add)
	texts := map[string][]byte{}
	l.mu.Lock()
	for _, name := range slices.Sorted(maps.Keys(l.tails)) {
		texts[fileNameFor(name, texts)] = l.tails[name].text
	}
	l.mu.Unlock()
	for name, text := range texts {
		texts[name] = []byte(analyze.MaskSecrets(strings.TrimSuffix(string(text), "\n")) + "\n")
	}
	return texts
}
