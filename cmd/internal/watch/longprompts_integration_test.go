//go:build integration

package watch

import (
	"strings"
	"testing"
	"time"

	"github.com/kernelight/kernelight/fixtures/testenv"
)

// This test masks several megabytes of prompts, which would take minutes under the race detector.
func TestSavedLogsHoldNoPromptHoweverTheyArrive(t *testing.T) {
	const (
		head    = "2026-03-02 09:00:00 INFO prompt: "
		private = "zebra asks why CUDA out of memory "
		failure = "2026-03-02 09:00:01 ERROR OSError: [Errno 98] Address already in use\n"
		copies  = 2 * maxBytesPerLog / len(private)
	)
	lines := strings.Repeat(private+"\n", copies)
	for name, pieces := range map[string][]string{
		"in two parts":            {head + "'zebra ", private + "'\n", failure},
		"a line over the limit":   {head + "'" + strings.Repeat(private, copies), private, private + "'\n" + failure},
		"lines over the limit":    {head + lines[:len(lines)*2/5], lines, private + "\n" + failure},
		"begun in reported lines": {failure + head + "hello\n", private + "\n"},
		"all at once":             {head + "'" + strings.Repeat(private, copies) + "'\n" + failure},
	} {
		watcher, err := newLogWatcher(t.Context(), nil, nil, "")
		testenv.Must(t, err)
		var causes []string
		for _, piece := range pieces {
			watcher.append("server.log", []byte(piece))
			for _, a := range watcher.check(time.Now(), time.Hour, true) {
				causes = append(causes, a.ID)
			}
		}
		if got := strings.Join(causes, " "); got != "port-in-use" {
			t.Errorf("%s: got the alarms %q, want port-in-use", name, got)
		}
		saved := string(watcher.maskedLogs()["logs/server.log"])
		if strings.Contains(saved, "zebra") {
			t.Errorf("%s: got a prompt in %.300q", name, saved)
		}
		if !strings.Contains(saved, failure) {
			t.Errorf("%s: got %.300q, want the failure", name, saved)
		}
	}
}
