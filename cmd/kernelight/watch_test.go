package main

import (
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kernelight/kernelight/cmd/internal/watch"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/internal/finding"
)

// watchProcess is a running watch command, and the URL of its server.
type watchProcess struct {
	*process
	url string
}

// watchArguments returns the arguments of a watch whose thresholds are so high that a busy machine raises no alarm.
// Flags in more override them.
func watchArguments(t *testing.T, more ...string) []string {
	defaults := strings.Fields("watch --json --listen 0 --slow-step 1e6 --stall 1h --keep 5m")
	return slices.Concat(defaults, []string{"-o", t.TempDir()}, more)
}

// waitUntilWatching waits until a watch command has begun to watch.
func (p *process) waitUntilWatching() watchProcess {
	p.t.Helper()
	p.waitForStderr("Watching.")
	p.t.Cleanup(func() { // A kill would leave its rolling trace behind.
		_ = p.Process.Signal(syscall.SIGINT) // It may have exited already.
		<-p.exited
	})
	return watchProcess{p, regexp.MustCompile(`http://127\.0\.0\.1:\d+`).FindString(p.stderr.String())}
}

// httpGetText returns the body at a URL, or as much of it as can be read.
func httpGetText(address string) string {
	response, err := oneShotClient.Get(address)
	if err != nil {
		return ""
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return string(text)
}

// waitForMetric waits until a line of the metrics matches "kernelight_" followed by the pattern.
func (w watchProcess) waitForMetric(pattern string) {
	w.t.Helper()
	line := regexp.MustCompile("(?m)^kernelight_" + pattern)
	waitUntil(w.t, "the metrics have "+pattern, func() bool {
		found := line.MatchString(httpGetText(w.url + "/metrics"))
		if !found {
			time.Sleep(200 * time.Millisecond) // Scraping at the pace of eventually would waste CPU.
		}
		return found
	})
}

// waitForSave waits until a trace has been saved for a finding with the given id, and returns its description.
func (w watchProcess) waitForSave(id string) (saved watch.SavedTrace) {
	w.t.Helper()
	waitUntil(w.t, "it saves for "+id, func() bool {
		for line := range strings.Lines(w.stdout.String()) {
			saved = watch.SavedTrace{}
			isWhole := json.Unmarshal([]byte(line), &saved) == nil
			if isWhole && slices.ContainsFunc(saved.Findings, func(f finding.Finding) bool { return f.ID == id }) {
				return true
			}
		}
		return false
	})
	return saved
}

// findingIn returns the finding with the given id that analyze reports for a trace.
func findingIn(t *testing.T, path, id string) finding.Finding {
	t.Helper()
	findings := analyzeTrace(t, path).Findings
	i := slices.IndexFunc(findings, func(f finding.Finding) bool { return f.ID == id })
	if i < 0 {
		t.Fatalf("got the findings %+v, want %s among them", findings, id)
	}
	return findings[i]
}

func TestWatchKnowsARenamedEngineAndTakesAShellsListOfLogs(t *testing.T) {
	t.Parallel()
	engine := exec.Command(binary, "serve", "--port", "0")
	engine.Args[0] = "kl"
	pid := startCommand(t, engine).waitUntilServing().pid()
	dir := t.TempDir()
	firstLog := testenv.WriteFile(t, dir, "a.log", nil)
	secondLog := testenv.WriteFile(t, dir, "b.log", nil)
	arguments := watchArguments(t, "--logs", firstLog, secondLog, pid, "--set", "1:role=decode", "--set", "rank=3")
	w := start(t, arguments...).waitUntilWatching()
	w.waitForMetric("engine_requests_running")
	testenv.WriteFile(t, dir, "b.log", []byte(outOfMemory+"\n"))
	w.interrupt().wantExit(0, "--set 1:role=decode matched no worker") // The interrupt saves without the usual delay.
	w.waitForSave("gpu-oom")
	if got := w.stderr.String(); strings.Contains(got, "rank=3") {
		t.Errorf("got a warning about rank=3, which matched:\n%s", got)
	}
}

func TestWatchRefusesWhatCannotWork(t *testing.T) {
	t.Parallel()
	start(t, watchArguments(t, "4194304")...).wantExit(1, "there is no process 4194304")
	start(t, watchArguments(t, "--logs", "absent.log")...).wantExit(1, "there is no absent.log")
	start(t, watchArguments(t, "-o", os.DevNull)...).wantExit(1, "cannot save traces in")
	for _, flag := range []string{"--kernels=2m", "--kernels=5", "--max-disk=5", "--slow-step=NaN", "--listen=x"} {
		start(t, "watch", flag).wantExit(2, "give ")
	}
}
