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
	"github.com/kernelight/kernelight/analyze/live"
	"github.com/kernelight/kernelight/cmd/internal/diagnose"
	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/internal/textio"
)

// These limits bound the memory for logs, and the time that the rules take on them.
const (
	maxBytesPerLog = 1 << 20
	maxBytesOfLogs = 32 << 20
	maxLogs        = 512
	// maxInitialFiles leaves room under maxLogs for files that appear later.
	maxInitialFiles = 200
)

const (
	// ruleInterval is how often the rules are run on new lines.
	ruleInterval = time.Second
	// rescanInterval is how often directories are searched for new logs.
	rescanInterval = 3 * time.Second
)

// logWatcher keeps the latest lines of each log, and runs the rules of diagnose on those that are new.
// Lines may be appended from any goroutine. Only one goroutine may call its other methods.
type logWatcher struct {
	ctx context.Context
	// paths lists the local files and directories to follow.
	paths     []string
	encoding  string
	files     collector.Tail
	diagnoser *analyze.Diagnoser

	lastRuleRun, lastRescan time.Time

	mu    sync.Mutex
	tails map[string]*logTail
	// localFiles holds the absolute paths of the files that we follow ourselves. A local agent may follow them too.
	localFiles map[string]bool
	hasNewText bool
}

// newLogWatcher starts following files, directories, pipes and "-" from their current ends.
// rules lists files of extra rules, and encoding names the logs' encoding if it is not UTF-8.
func newLogWatcher(ctx context.Context, paths, rules []string, encoding string) (*logWatcher, error) {
	if err := textio.CheckEncoding(encoding); err != nil {
		return nil, err
	}
	diagnoser, err := analyze.NewDiagnoser(ctx, rules...)
	if err != nil {
		return nil, err
	}
	w := &logWatcher{
		ctx:        context.WithoutCancel(ctx),
		encoding:   encoding,
		diagnoser:  diagnoser,
		tails:      map[string]*logTail{},
		localFiles: map[string]bool{},
	}
	for _, path := range paths {
		if err := w.addPath(path); err != nil {
			return nil, err
		}
	}
	return w, w.followNewFiles(true)
}

// addPath starts reading standard input or a pipe, or adds a file or a directory to those that are polled.
func (w *logWatcher) addPath(path string) error {
	info, err := os.Stat(path)
	switch {
	case path == "-":
		go w.readStream("stdin", os.Stdin)
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("--logs: there is no %s on this machine; for a log that is yet to come, name its directory",
			path)
	case err != nil:
		return err
	case info.IsDir() || info.Mode().IsRegular():
		w.paths = append(w.paths, path)
	default:
		go func() { // Opening a pipe can block until it has a writer.
			if pipe, err := os.Open(path); err == nil {
				w.readStream(path, pipe)
			}
		}()
	}
	return nil
}

func (w *logWatcher) close() { w.files.Close() }

// readStream appends all that a stream gives to the log with the given name.
func (w *logWatcher) readStream(name string, stream io.Reader) {
	buffer := make([]byte, 64<<10)
	for {
		n, err := stream.Read(buffer)
		w.append(name, buffer[:n])
		if err != nil {
			return
		}
	}
}

// followNewFiles starts following the files under w.paths that are not followed yet. In the first scan it skips what
// they already hold, which is history. Files that appear later are read from their start.
func (w *logWatcher) followNewFiles(isFirstScan bool) (failure error) {
	count := 0
	for _, path := range w.paths {
		for _, name := range diagnose.GrowingLogs(w.ctx, path) {
			count++
			if isFirstScan && count > maxInitialFiles {
				return fmt.Errorf("--logs: there are over %d logs; name fewer", maxInitialFiles)
			}
			err := w.files.Follow(name, name, !isFirstScan)
			if name == path { // Only a file that the user named must be readable.
				failure = errors.Join(failure, err)
			}
			w.rememberLocalFile(name)
		}
	}
	return failure
}

// rememberLocalFile records that we follow a file ourselves, under the path by which an agent would name it.
func (w *logWatcher) rememberLocalFile(name string) {
	target, _ := filepath.EvalSymlinks(name) // If either call fails, the file may at worst be read twice.
	absolute, _ := filepath.Abs(target)
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.localFiles) < maxLogs {
		w.localFiles[absolute] = true
	}
}

// appendFromAgent adds text that an agent sent, unless it is from a file that we follow ourselves.
func (w *logWatcher) appendFromAgent(name string, text []byte) {
	w.mu.Lock()
	isLocal := w.localFiles[name]
	w.mu.Unlock()
	if !isLocal {
		w.append(name, text)
	}
}

// append adds text to the log with the given name. It ignores a new log once there are maxLogs.
func (w *logWatcher) append(name string, text []byte) {
	if len(text) == 0 {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	tail := w.tails[name]
	if tail == nil {
		if len(w.tails) == maxLogs {
			return
		}
		tail, _ = newLogTail(w.encoding) // newLogWatcher has checked the encoding.
		w.tails[name] = tail
	}
	tail.grewAt = time.Now()
	tail.append(text, min(maxBytesPerLog, maxBytesOfLogs/len(w.tails)))
	w.hasNewText = true
}

// check reads what the files have gained, and returns an alarm for each cause that the unreported lines show. Unless
// force is set, it runs the rules only once in ruleInterval. It forgets the logs that have not grown for maxAge.
func (w *logWatcher) check(now time.Time, maxAge time.Duration, force bool) (alarms []alarm) {
	if now.Sub(w.lastRescan) >= rescanInterval {
		w.lastRescan = now
		_ = w.followNewFiles(false) // A file that has gone may come back.
	}
	w.files.Poll(w.append)
	if now.Sub(w.lastRuleRun) < ruleInterval && !force {
		return nil
	}
	w.lastRuleRun = now
	tails := w.copyTailsIfChanged(now.Add(-maxAge))
	texts := map[string][]byte{}
	for name, tail := range tails {
		if text := tail.unreportedText(); len(text) > 0 {
			texts[name] = text
		}
	}
	if len(texts) == 0 {
		return nil
	}
	for _, f := range w.diagnoserFor(texts).Diagnose().Findings {
		if isKnownCause(f) {
			alarms = append(alarms, alarm{Alert: live.Alert{Finding: f, At: now}, reason: reasonLog})
		}
	}
	if len(alarms) > 0 {
		w.mu.Lock()
		defer w.mu.Unlock()
		for name, earlier := range tails {
			w.tails[name].markReported(earlier)
		}
	}
	return alarms
}

// copyTailsIfChanged forgets the logs that last grew before cutoff. It returns copies of the others if any log has
// grown since the last call, and otherwise none.
func (w *logWatcher) copyTailsIfChanged(cutoff time.Time) map[string]logTail {
	w.mu.Lock()
	defer w.mu.Unlock()
	maps.DeleteFunc(w.tails, func(_ string, tail *logTail) bool { return tail.grewAt.Before(cutoff) })
	if !w.hasNewText {
		return nil
	}
	w.hasNewText = false
	copies := map[string]logTail{}
	for name, tail := range w.tails {
		copies[name] = *tail
	}
	return copies
}

// isKnownCause reports whether a finding comes from a rule, and does not just say that a log was not understood.
func isKnownCause(f finding.Finding) bool {
	return f.ID != analyze.UnknownCause && f.ID != analyze.LogNotRead && f.ID != analyze.MaskedError
}

// diagnoserFor returns the watcher's diagnoser after it has read the given logs and no others.
func (w *logWatcher) diagnoserFor(texts map[string][]byte) *analyze.Diagnoser {
	w.diagnoser.Reset()
	for _, name := range slices.Sorted(maps.Keys(texts)) {
		_ = w.diagnoser.Read(w.ctx, name, bytes.NewReader(texts[name])) // A log that is not text shows no cause.
	}
	return w.diagnoser
}

// maskedLogs returns the latest lines of each log with secrets masked, keyed by their paths in a saved trace.
func (w *logWatcher) maskedLogs() map[string][]byte {
	w.files.Poll(w.append)
	texts := map[string][]byte{}
	w.mu.Lock()
	for _, name := range slices.Sorted(maps.Keys(w.tails)) {
		texts[logPathInTrace(name, texts)] = w.tails[name].text
	}
	w.mu.Unlock()
	for path, text := range texts {
		texts[path] = []byte(analyze.MaskSecrets(strings.TrimSuffix(string(text), "\n")) + "\n")
	}
	return texts
}
