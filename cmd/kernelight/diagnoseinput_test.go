//go:build unix

package main

import (
	"bytes"
	"compress/gzip"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/fixtures/testenv"
)

const quietLine = "2026-03-02 09:00:00 INFO all is well\n"

func TestDiagnoseReadsALogWhateverItsName(t *testing.T) {
	t.Parallel()
	record := `{"time": "2026-03-02T09:00:00Z", "level": "error", "msg": "` + outOfMemory + `"}`
	for name, log := range map[string]string{
		"lines.json": record + "\n" + record + "\n",
		"one.json":   record,
		"array.json": "[\n  " + strings.ReplaceAll(record, `", `, "\",\n  ") + "\n]\n",
		"msg.json":   `{"msg": "` + outOfMemory + `"}`,
		"list.json":  "[\n {\"message\": \"" + outOfMemory + "\"}\n]",
		"plain.json": outOfMemory + "\n",
		"server.cfg": quietLine + outOfMemory + "\n",
	} {
		folder := t.TempDir()
		testenv.WriteFile(t, folder, "client.log", []byte(quietLine))
		testenv.WriteFile(t, folder, name, []byte(log))
		start(t, "diagnose", folder, "--json").exits(0).blames("gpu-oom")
	}
}

func TestDiagnoseNamesWhatItSkips(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	testenv.WriteFile(t, folder, "server.log", []byte(quietLine))
	skipped := map[string]string{
		"config.json": "{\n  \"note\": \"CUDA out of memory\"\n}\n", "run.py": "raise Error('CUDA out of memory')\n",
		"core": strings.Repeat("\x7fELF\x02\x01\x01\x00", 500), ".cache/old.log": outOfMemory,
	}
	for name, content := range skipped {
		testenv.WriteFile(t, folder, name, []byte(content))
	}
	text := start(t, "diagnose", folder).exits(0).stdout.String()
	for _, want := range []string{"Healthy", "config.json: ", "run.py: ", "core: a binary file", ".cache: "} {
		if !strings.Contains(text, want) {
			t.Errorf("got\n%s\nwant %q", text, want)
		}
	}
}

func TestDiagnoseIsNotHealthyWithAnUnreadLog(t *testing.T) {
	t.Parallel()
	log := bytes.Repeat([]byte(quietLine), 50_000)
	var gzipped bytes.Buffer
	packer := gzip.NewWriter(&gzipped)
	_, _ = packer.Write(log) // Close reports a failure.
	testenv.Must(t, packer.Close())
	packed := zstd.EncodeTo(nil, log)
	for name, content := range map[string][]byte{
		"cut.log.gz": gzipped.Bytes()[:gzipped.Len()/2], "header.log.gz": gzipped.Bytes()[:5],
		"cut.log.zst": packed[:len(packed)-8], "logs.zip": []byte("PK\x03\x04\x14\x00\x01\x00\x08\x00\x02"),
		"broken-link.log": nil,
	} {
		folder := t.TempDir()
		testenv.WriteFile(t, folder, "client.log", []byte(quietLine))
		if content == nil {
			testenv.Must(t, os.Symlink("absent", filepath.Join(folder, name)))
		} else {
			testenv.WriteFile(t, folder, name, content)
		}
		var diagnosis analyze.Diagnosis
		start(t, "diagnose", folder, "--json").exits(1, name).decode(&diagnosis)
		if diagnosis.Status != "incomplete" {
			t.Errorf("%s: got the status %s, want incomplete", name, diagnosis.Status)
		}
		if text := start(t, "diagnose", folder).exits(1).stdout.String(); !strings.HasPrefix(text, "Incomplete") {
			t.Errorf("%s: got\n%s\nwant it to begin with Incomplete", name, text)
		}
	}
}

func TestDiagnoseStopsWhileAPipeHasNoWriter(t *testing.T) {
	t.Parallel()
	for _, signal := range []os.Signal{os.Interrupt, syscall.SIGTERM} {
		first, second := filepath.Join(t.TempDir(), "first"), filepath.Join(t.TempDir(), "second")
		testenv.Must(t, syscall.Mkfifo(first, 0o600))
		testenv.Must(t, syscall.Mkfifo(second, 0o600))
		p := start(t, "diagnose", first, second)
		testenv.Must(t, os.WriteFile(first, []byte(quietLine), 0o600)) // It returns once diagnose is at work.
		time.Sleep(200 * time.Millisecond)                             // By then it waits to open the second.
		testenv.Must(t, p.Process.Signal(signal))
		p.exits(1, "interrupted")
	}
}

func TestDiagnoseFollowsLinksToFolders(t *testing.T) {
	t.Parallel()
	folder, elsewhere := t.TempDir(), t.TempDir()
	testenv.WriteFile(t, folder, "client.log", []byte(quietLine))
	testenv.WriteFile(t, elsewhere, "server.log", []byte(outOfMemory+"\n"))
	testenv.Must(t, os.Symlink(elsewhere, filepath.Join(folder, "node2")))
	testenv.Must(t, os.Symlink(folder, filepath.Join(elsewhere, "back")))
	testenv.Must(t, os.Symlink("..", filepath.Join(folder, "up")))
	line := start(t, "diagnose", folder, "--json").exits(0).blames("gpu-oom")
	if want := filepath.Join(folder, "node2", "server.log"); line.File != want {
		t.Errorf("got the cause in %s, want %s", line.File, want)
	}
}
