//go:build unix

package main

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/fixtures/testenv"
)

const (
	quietLine = "2026-03-02 09:00:00 INFO all is well\n"
	// gbkTimeout is a line that says "request timed out" in Chinese, in GBK.
	gbkTimeout = "ERROR \xc7\xeb\xc7\xf3\xb3\xac\xca\xb1\n"
)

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
		directory := t.TempDir()
		testenv.WriteFile(t, directory, "client.log", []byte(quietLine))
		testenv.WriteFile(t, directory, name, []byte(log))
		start(t, "diagnose", directory, "--json").wantExit(0).wantRootCause("gpu-oom")
	}
}

func TestDiagnoseNamesWhatItSkips(t *testing.T) {
	t.Parallel()
	directory := t.TempDir()
	testenv.WriteFile(t, directory, "server.log", []byte(quietLine))
	skipped := map[string]string{
		"config.json": "{\n  \"note\": \"CUDA out of memory\"\n}\n", "run.py": "raise Error('CUDA out of memory')\n",
		"core": strings.Repeat("\x7fELF\x02\x01\x01\x00", 500), ".cache/old.log": outOfMemory,
	}
	for name, content := range skipped {
		testenv.WriteFile(t, directory, name, []byte(content))
	}
	text := start(t, "diagnose", directory).wantExit(0).stdout.String()
	for _, want := range []string{"Healthy", "config.json: ", "run.py: ", "core: a binary file", ".cache: "} {
		if !strings.Contains(text, want) {
			t.Errorf("got\n%s\nwant %q", text, want)
		}
	}
}

func TestDiagnoseIsNotHealthyWithAnUnreadLog(t *testing.T) {
	t.Parallel()
	log := bytes.Repeat([]byte(quietLine), 50_000)
	gzipped := []byte(testenv.Gzip(t, string(log)))
	zstdLog := zstd.EncodeTo(nil, log)
	for name, content := range map[string][]byte{
		"cut.log.gz":      gzipped[:len(gzipped)/2],
		"header.log.gz":   gzipped[:5],
		"cut.log.zst":     zstdLog[:len(zstdLog)-8],
		"logs.zip":        []byte("PK\x03\x04\x14\x00\x01\x00\x08\x00\x02"),
		"cut.tar":         tarOf(t, map[string]string{"a.log": string(log)})[:len(log)/2],
		"utf-16":          []byte(strings.Join(strings.Split(outOfMemory+"\n", ""), "\x00") + "\x00"),
		"gbk.log":         []byte(quietLine + strings.TrimPrefix(gbkTimeout, "ERROR ")),
		"broken-link.log": nil,
	} {
		directory := t.TempDir()
		testenv.WriteFile(t, directory, "client.log", []byte(quietLine))
		if content == nil {
			testenv.Must(t, os.Symlink("absent", filepath.Join(directory, name)))
		} else {
			testenv.WriteFile(t, directory, name, content)
		}
		var diagnosis analyze.Diagnosis
		start(t, "diagnose", directory, "--json").wantExit(1, name).decodeStdout(&diagnosis)
		if diagnosis.Status != "incomplete" {
			t.Errorf("%s: got the status %s, want incomplete", name, diagnosis.Status)
		}
		if text := start(t, "diagnose", directory).wantExit(1).stdout.String(); !strings.HasPrefix(text, "Incomplete") {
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
		p.wantExit(1, "interrupted")
	}
}

func TestDiagnoseFollowsLinksToDirectories(t *testing.T) {
	t.Parallel()
	directory, elsewhere := t.TempDir(), t.TempDir()
	testenv.WriteFile(t, directory, "client.log", []byte(quietLine))
	testenv.WriteFile(t, elsewhere, "server.log", []byte(outOfMemory+"\n"))
	testenv.Must(t, os.Symlink(elsewhere, filepath.Join(directory, "node2")))
	testenv.Must(t, os.Symlink(directory, filepath.Join(elsewhere, "back")))
	testenv.Must(t, os.Symlink("..", filepath.Join(directory, "up")))
	line := start(t, "diagnose", directory, "--json").wantExit(0).wantRootCause("gpu-oom")
	if want := filepath.Join(directory, "node2", "server.log"); line.File != want {
		t.Errorf("got the cause in %s, want %s", line.File, want)
	}
}

func TestEveryCommandWithLogsTakesTheirEncoding(t *testing.T) {
	t.Parallel()
	log := testenv.WriteFile(t, t.TempDir(), "client.log", []byte(gbkTimeout))
	for _, args := range [][]string{
		{"diagnose", log},
		{"analyze", modern, "--logs", log},
		{"export", modern, "--format", "html", "--logs", log},
	} {
		wantPhrases(t, args[0]+" with no encoding", stdoutOf(t, args...), "not valid UTF-8", "--encoding")
		decoded := stdoutOf(t, append(args, "--encoding", "gbk")...)
		wantPhrases(t, args[0]+" in GBK", decoded, "e2e-timeout", "请求超时")
	}
	start(t, "diagnose", log, "--encoding", "klingon").wantExit(2, "unknown encoding")
}

func tarOf(t *testing.T, files map[string]string) []byte {
	return []byte(testenv.Tar(t, testenv.FS(files)))
}

func zipOf(t *testing.T, files map[string]string) []byte {
	return []byte(testenv.Zip(t, testenv.FS(files)))
}

func TestALogCountsOnceBesideItsPackedCopy(t *testing.T) {
	t.Parallel()
	log := quietLine + outOfMemory + "\n"
	logs := map[string]string{"n41/server.log": log, "n42/server.log": quietLine}
	for name, test := range map[string]struct {
		path, content string
		want          string
	}{
		"a zip":                 {"logs.zip", string(zipOf(t, logs)), "3 lines in 2 logs"},
		"a tar.gz":              {"logs.tar.gz", testenv.Gzip(t, string(tarOf(t, logs))), "3 lines in 2 logs"},
		"a compressed copy":     {"n41/server.log.gz", testenv.Gzip(t, log), "3 lines in 2 logs"},
		"an earlier copy":       {"n41/server.log.gz", testenv.Gzip(t, quietLine), "3 lines in 2 logs"},
		"another log":           {"n41/server.log.gz", testenv.Gzip(t, "loading\n"), "4 lines in 3 logs"},
		"a copy with more":      {"n41/server.log.gz", testenv.Gzip(t, log+quietLine), "6 lines in 3 logs"},
		"another host's log":    {"n43/server.log.gz", testenv.Gzip(t, quietLine), "4 lines in 3 logs"},
		"another run's archive": {"old.zip", string(zipOf(t, map[string]string{"server.log": "a\n"})), "in 3 logs"},
	} {
		directory := t.TempDir()
		testenv.Must(t, os.CopyFS(directory, testenv.FS(logs)))
		testenv.WriteFile(t, directory, test.path, []byte(test.content))
		wantPhrases(t, "the diagnosis with "+name, stdoutOf(t, "diagnose", directory), test.want)
	}
}

func TestAnArchiveOfLogsGivesTheSameDiagnosisAsItsDirectory(t *testing.T) {
	t.Parallel()
	files := map[string]string{
		"n41/server.log":      lostPeer + "\n",
		"n42/server.log.1.gz": testenv.Gzip(t, quietLine+outOfMemory+"\n"),
		"n43.zip":             string(zipOf(t, map[string]string{"server.log": quietLine})),
		"model.pt":            string(zipOf(t, map[string]string{"version": "3"})),
		"notes.md":            "OSError: [Errno 98] Address already in use\n",
		".cache/old.log":      outOfMemory,
	}
	directory := t.TempDir()
	testenv.Must(t, os.CopyFS(directory, testenv.FS(files)))
	p := start(t, "diagnose", directory, "--json").wantExit(0)
	p.wantRootCause("gpu-oom")
	want := strings.ReplaceAll(p.stdout.String(), directory, "ROOT")
	wantPhrases(t, "the diagnosis", want, "ROOT/n43.zip/server.log", "a binary file")

	for name, archive := range map[string][]byte{
		"logs.zip":    zipOf(t, files),
		"logs.tar":    tarOf(t, files),
		"logs.tar.gz": []byte(testenv.Gzip(t, string(tarOf(t, files)))),
	} {
		path := testenv.WriteFile(t, t.TempDir(), name, archive)
		for argument, shownAs := range map[string]string{path: path, "-": "stdin"} {
			temporary := t.TempDir()
			command := exec.Command(binary, "diagnose", argument, "--json")
			command.Stdin = bytes.NewReader(archive)
			command.Env = append(os.Environ(), "TMPDIR="+temporary)
			got := strings.ReplaceAll(startCommand(t, command).wantExit(0).stdout.String(), shownAs, "ROOT")
			if got != want {
				t.Errorf("%s as %s: got\n%s\nwant\n%s", name, argument, got, want)
			}
			if left := listDirectory(t, temporary); left != nil {
				t.Errorf("%s as %s: it left %q in TMPDIR", name, argument, left)
			}
		}
	}
	noLogs := testenv.WriteFile(t, t.TempDir(), "a.zip", zipOf(t, map[string]string{"notes.md": "Hello."}))
	start(t, "diagnose", noLogs).wantExit(1, "a.zip: the archive holds no log")
}

func TestTheLogsOfAnArchivedTraceAreDiagnosed(t *testing.T) {
	t.Parallel()
	directory := t.TempDir()
	path := filepath.Join(directory, "run.trace")
	start(t, "import", modern, "-o", path).wantExit(0)
	testenv.WriteFile(t, path, "logs/server.log", []byte(outOfMemory+"\n"))
	zipped := testenv.WriteFile(t, t.TempDir(), "run.zip", []byte(testenv.Zip(t, os.DirFS(directory))))
	wantPhrases(t, "the report", stdoutOf(t, "analyze", zipped), "Root cause: gpu-oom on rank 1, from 1 line in 1 log")
}
