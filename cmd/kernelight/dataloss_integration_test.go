//go:build integration

package main

// These tests check that a full disk loses no data, that other users cannot reach a saved trace,
// and that a stray file is not read as part of one.

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

// smallDisk is a tmpfs that a test can fill. It is mounted in a mount namespace of its own, which ends with the test.
type smallDisk struct {
	namespaceHolder *process
	mountPoint      string // the disk's path for the commands that start runs
	pathForTest     string // the same directory, as the test sees it from outside the namespace
}

const smallDiskSize = 8 << 20

// newSmallDisk mounts an empty disk of smallDiskSize bytes. It needs root.
func newSmallDisk(t *testing.T) smallDisk {
	t.Helper()
	if exec.Command("unshare", "-m", "true").Run() != nil {
		testenv.SkipWithout(t, "root, to mount a small disk")
	}
	mountPoint := t.TempDir()
	script := fmt.Sprintf(`mount -t tmpfs -o size=%d none "$0" && echo mounted >&2 && exec sleep 600`, smallDiskSize)
	holder := startCommand(t, exec.Command("unshare", "-m", "sh", "-c", script, mountPoint))
	holder.waitForStderr("mounted")
	return smallDisk{
		namespaceHolder: holder,
		mountPoint:      mountPoint,
		pathForTest:     "/proc/" + holder.pid() + "/root" + mountPoint,
	}
}

// start starts kernelight in the disk's mount namespace. Its TMPDIR is tempDir, or the default if that is empty.
func (d smallDisk) start(tempDir string, args ...string) *process {
	command := exec.Command("nsenter", append([]string{"-t", d.namespaceHolder.pid(), "-m", binary}, args...)...)
	command.Env = append(os.Environ(), "TMPDIR="+tempDir)
	return startCommand(d.namespaceHolder.t, command)
}

// fill writes a file named "filler" that leaves only freeBytes free on the disk.
func (d smallDisk) fill(freeBytes int64) {
	t := d.namespaceHolder.t
	path := filepath.Join(d.pathForTest, "filler")
	_ = os.WriteFile(path, make([]byte, smallDiskSize), 0o666) // It stops with an error when the disk is full.
	info, err := os.Stat(path)
	testenv.Must(t, err)
	testenv.Must(t, os.Truncate(path, info.Size()-freeBytes))
}

func TestForceOnANearlyFullDiskKeepsTheOldOutput(t *testing.T) {
	t.Parallel()
	disk := newSmallDisk(t)
	s := serve(t, 1).startLoad()
	stored := filepath.Join(disk.mountPoint, "run.trace")
	page := filepath.Join(disk.mountPoint, "run.html")
	disk.start("", "import", modern, "-o", stored).wantExit(0)
	testenv.WriteFile(t, disk.pathForTest, "run.html", []byte("precious"))
	want := eventsOf(t, filepath.Join(disk.pathForTest, "run.trace"))
	disk.fill(12 << 10)

	disk.start("", "attach", s.pid(), "-d", "1h", "-o", stored, "--force").wantExit(1, "no space left")
	disk.start("", "export", stored, "-o", page, "--format", "html", "--force").wantExit(1, "no space left")
	testenv.WantSameEvents(t, eventsOf(t, filepath.Join(disk.pathForTest, "run.trace")), want)
	if got, _ := os.ReadFile(filepath.Join(disk.pathForTest, "run.html")); string(got) != "precious" {
		t.Errorf("the page holds %.40q, want it unchanged", got)
	}
	if got := listDirectory(t, disk.pathForTest); !slices.Equal(got, []string{"filler", "run.html", "run.trace"}) {
		t.Errorf("the disk holds %v, want nothing new", got)
	}
}

func TestWatchLosesNothingWhenTMPDIRFills(t *testing.T) {
	t.Parallel()
	disk := newSmallDisk(t)
	s := serve(t, 1)
	w := disk.start(disk.mountPoint, watchArguments(t, s.pid())...).waitUntilWatching()
	s.startLoad()
	w.waitForMetric("rank_steps_total")
	filledAt := time.Now()
	disk.fill(0)
	saved := w.waitForSave("disk-full")
	steps := eventsOf(t, saved.Trace, trace.Step)
	if len(steps) == 0 {
		t.Fatal("the trace has no steps, want those from before and after the disk filled")
	}
	if began := time.Unix(0, steps[0].Start); !began.Before(filledAt) {
		t.Errorf("the first step is at %v, want one from before the disk filled at %v", began, filledAt)
	}
	first, last := steps[0].Sequence.Or(0), steps[len(steps)-1].Sequence.Or(0)
	if want := last - first + 1; int64(len(steps)) != want {
		t.Errorf("the trace has %d steps, want all %d from its first to its last", len(steps), want)
	}
	testenv.Must(t, w.Process.Signal(syscall.SIGUSR1))
	w.waitForSave("requested")
	w.interrupt().wantExit(0)
}

func TestWatchSavesWhatFitsWhenItsOnlyDiskFills(t *testing.T) {
	t.Parallel()
	disk := newSmallDisk(t)
	s := serve(t, 1).startLoad()
	w := disk.start(disk.mountPoint, watchArguments(t, s.pid(), "-o", disk.mountPoint)...).waitUntilWatching()
	waitUntil(t, "watch has a few seconds of events on disk", func() bool {
		segments, _ := filepath.Glob(filepath.Join(disk.pathForTest, "*/events/*"))
		return len(segments) >= 4
	})
	disk.fill(0)
	w.wantExit(1, "no space left")
	saved := filepath.Join(disk.pathForTest, filepath.Base(w.waitForSave("disk-full").Trace))
	if len(eventsOf(t, saved, trace.Kernel)) == 0 {
		t.Error("the trace has no kernels, want the most recent ones")
	}
}

func TestWatchExitsWith1AfterAFailedSave(t *testing.T) {
	t.Parallel()
	disk := newSmallDisk(t)
	w := disk.start("", watchArguments(t, serve(t, 1).pid(), "-o", disk.mountPoint)...).waitUntilWatching()
	disk.fill(0)
	testenv.Must(t, w.Process.Signal(syscall.SIGUSR1))
	w.waitForStderr("nothing was saved")
	w.interrupt().wantExit(1, "1 trace could not be saved", "no space left")
}

func TestOnlyTheOwnerOrRootMayAskWatchToSave(t *testing.T) {
	t.Parallel()
	testenv.RequireRoot(t, "run as other users")
	const owner, stranger = 61003, 61004
	directory := filepath.Join(filepath.Dir(binary), "watched")
	log := testenv.WriteFile(t, directory, "private.log", nil)
	testenv.Must(t, os.Chown(directory, owner, owner))
	testenv.Must(t, os.Chmod(log, 0o644))
	pid := startAsUser(t, owner, "serve", "--port", "0").waitUntilServing().pid()
	w := startAsUser(t, owner, watchArguments(t, pid, "-o", directory, "--logs", log)...).waitUntilWatching()
	testenv.WriteFile(t, directory, "private.log", []byte("INFO a line\n"))
	for _, c := range []struct {
		uid          uint32
		header, want string
	}{
		{stranger, "Accept: */*", "came from uid 61004"},
		{owner, "Origin: " + w.url, "a web page may not"},
		{owner, "Accept: */*", `"reason":"user"`},
		{0, "Accept: */*", `"reason":"user"`},
	} {
		// Bash sends the request, because it must come from a process of that user.
		const script = `exec 3<>"/dev/tcp/${0/://}"; printf 'POST /save HTTP/1.0\r\n%s\r\n\r\n' "$1" >&3; cat <&3`
		client := exec.Command("bash", "-c", script, strings.TrimPrefix(w.url, "http://"), c.header)
		client.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: c.uid, Gid: c.uid}}
		if got, err := client.CombinedOutput(); !bytes.Contains(got, []byte(c.want)) {
			t.Errorf("uid %d with %q got %s (%v), want %s", c.uid, c.header, got, err, c.want)
		}
	}
	saved := w.waitForSave("requested").Trace
	if got := listDirectory(t, filepath.Join(saved, "logs")); !slices.Equal(got, []string{"private.log"}) {
		t.Errorf("the trace's logs are %v, want private.log", got)
	}
	wantOwnerOnlyAccess(t, saved)
}

// A file that the manifest does not list, such as a copy made by a file manager, must not be counted.
func TestTheDocumentedRecipeReadsOnlyTheTracesOwnSegments(t *testing.T) {
	t.Parallel()
	python := testenv.Python(t, "pyarrow")
	page, err := os.ReadFile(testenv.Fixture("../docs/trace-format.md"))
	testenv.Must(t, err)
	_, recipe, _ := strings.Cut(string(page), "```python\n")
	recipe, _, _ = strings.Cut(recipe, "```")
	stored := filepath.Join(t.TempDir(), "run.trace")
	imported := filepath.Join(t.TempDir(), "run.trace")
	testenv.Must(t, os.CopyFS(stored, os.DirFS(testenv.Fixture("traces/v1.trace"))))
	start(t, "import", modern, "-o", imported).wantExit(0)
	for _, path := range []string{stored, imported} {
		events := eventsOf(t, path)
		want := len(slices.DeleteFunc(events, func(e trace.Event) bool { return e.Kind == trace.Counter }))
		firstSegment := listDirectory(t, filepath.Join(path, "events"))[0]
		content, err := os.ReadFile(filepath.Join(path, "events", firstSegment))
		testenv.Must(t, err)
		testenv.WriteFile(t, path, "events/00000001 (1).arrow", content)
		command := exec.Command(python, "-c", recipe+"print(events.num_rows)")
		command.Dir = filepath.Dir(path)
		if got := startCommand(t, command).wantExit(0).stdout.String(); got != fmt.Sprintln(want) {
			t.Errorf("%s: the recipe read %s events, want %d", path, got, want)
		}
	}
}
