package watch

import (
	"strings"
	"testing"
	"time"

	"github.com/kernelight/kernelight/fixtures/testenv"
)

func TestSavedLogsHoldNoPromptHoweverTheyArrive(t *testing.T) {
	const (
		head    = "2026-03-02 09:00:00 INFO prompt: "
		private = "zebra asks why CUDA out of memory "
		failure = "2026-03-02 09:00:01 ERROR OSError: [Errno 98] Address already in use\n"
		copies  = 2 * bytesOfOneLog / len(private)
	)
	lines := strings.Repeat(private+"\n", copies)
	for name, pieces := range map[string][]string{
		"in two parts":          {head + "'zebra ", private + "'\n", failure},
		"a line over the limit": {head + "'" + strings.Repeat(private, copies), private, private + "'\n" + failure},
		"lines over the limit":  {head + lines[:len(lines)*2/5], lines, private + "\n" + failure},
		"begun in judged lines": {failure + head + "hello\n", private + "\n"},
		"all at once":           {head + "'" + strings.Repeat(private, copies) + "'\n" + failure},
	} {
		l, err := openLogs(t.Context(), nil, nil)
		testenv.Must(t, err)
		var causes []string
		for _, piece := range pieces {
			l.add("server.log", []byte(piece))
			for _, a := range l.check(time.Now(), time.Hour, true) {
				causes = append(causes, a.ID)
			}
		}
		if got := strings.Join(causes, " "); got != "port-in-use" {
			t.Errorf("%s: got the alarms %q, want port-in-use", name, got)
		}
		saved := string(l.snapshot()["logs/server.log"])
		if strings.Contains(saved, "zebra") {
			t.Errorf("%s: got a prompt in %.300q", name, saved)
		}
		if !strings.Contains(saved, failure) {
			t.Errorf("%s: got %.300q, want the failure", name, saved)
		}
	}
}
