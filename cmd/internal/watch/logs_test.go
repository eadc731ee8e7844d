package watch

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/kernelight/kernelight/fixtures/testenv"
)

func TestALogRaisesEachCauseOnceThroughRotationAndFloods(t *testing.T) {
	t.Parallel()
	const (
		outOfMemory = "torch.OutOfMemoryError: CUDA out of memory.\n"
		portInUse   = "OSError: [Errno 98] Address already in use\n"
	)
	dir := t.TempDir()
	path := testenv.WriteFile(t, dir, "server.log", []byte(portInUse))
	watcher, err := newLogWatcher(t.Context(), []string{dir}, nil, "")
	testenv.Must(t, err)
	defer watcher.close()
	now := time.Now()
	writeAndCheck := func(text string, flags int, want ...string) {
		t.Helper()
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|flags, 0o666)
		testenv.Must(t, err)
		_, err = file.WriteString(text)
		testenv.Must(t, err)
		testenv.Must(t, file.Close())
		now = now.Add(rescanInterval)
		var got []string
		for _, a := range watcher.check(now, time.Hour, false) {
			got = append(got, a.ID)
		}
		if !slices.Equal(got, want) {
			t.Errorf("after %.40q: got the alarms %v, want %v", text, got, want)
		}
	}
	writeAndCheck("INFO ready\n"+outOfMemory[:9], os.O_APPEND)
	writeAndCheck(outOfMemory[9:], os.O_APPEND, "gpu-oom")
	writeAndCheck("ERROR something that no rule knows\n", os.O_APPEND)
	testenv.Must(t, os.Rename(path, path+".old"))
	writeAndCheck(strings.Repeat("INFO the request has finished\n", 50_000)+outOfMemory, 0, "gpu-oom")
	testenv.WriteFile(t, dir, "server.log.2", []byte(portInUse)) // This is a rotation that copies.
	writeAndCheck("INFO ready\n", os.O_APPEND)
	writeAndCheck(outOfMemory, os.O_TRUNC, "gpu-oom")

	if len(watcher.tails) != 1 {
		t.Errorf("it keeps %d logs, want 1", len(watcher.tails))
	}
	kept := string(watcher.tails[path].text)
	if len(kept) > maxBytesPerLog {
		t.Errorf("it keeps %d bytes, want at most %d", len(kept), maxBytesPerLog)
	}
	if !strings.HasPrefix(kept, "INFO") {
		t.Errorf("the kept text begins with %.40q, want a whole line", kept)
	}
}

func TestAnyNameOfALogStaysInTheLogsDirectory(t *testing.T) {
	for name, want := range map[string]string{
		"n41:/var/log/x.log": "logs/n41-x.log",
		"../../etc/passwd":   "logs/etc-passwd.log",
		"..":                 "logs/unnamed.log",
		`a\b`:                "logs/a-b.log",
		"/tmp/y":             "logs/y.log",
		"taken":              "logs/taken-2.log",
	} {
		if got := logPathInTrace(name, map[string][]byte{"logs/taken.log": {}}); got != want {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
}

func TestALogInAnotherEncodingIsDecodedHoweverItArrives(t *testing.T) {
	t.Parallel()
	const line = "ERROR 错误 OSError: [Errno 98] Address already in use\n"
	watcher, err := newLogWatcher(t.Context(), nil, nil, "utf-16le")
	testenv.Must(t, err)
	for _, unit := range utf16.Encode([]rune(line)) {
		watcher.append("server.log", []byte{byte(unit)})
		watcher.append("server.log", []byte{byte(unit >> 8)})
	}
	if got := watcher.check(time.Now(), time.Hour, true); len(got) != 1 || got[0].ID != "port-in-use" {
		t.Errorf("got the alarms %+v, want port-in-use", got)
	}
	if got := string(watcher.maskedLogs()["logs/server.log"]); got != line {
		t.Errorf("got the saved log %q, want %q", got, line)
	}
}
