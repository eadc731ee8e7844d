package main

import (
	"bytes"
	"fmt"
	"io/fs"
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

// smallDisk is a tmpfs in a mount namespace of its own, which goes when the test ends.
type smallDisk struct {
	holder *process
	path   string // for the commands that it starts
	seenAt string // for the test
}

const smallDiskSize = 8 << 20

func newSmallDisk(t *testing.T) smallDisk {
	t.Helper()
	if exec.Command("unshare", "-m", "true").Run() != nil {
		testenv.Missing(t, "root, to mount a small disk")
	}
	path := t.TempDir()
	script := fmt.Sprintf(`mount -t tmpfs -o size=%d none "$0" && echo mounted >&2 && exec sleep 600`, smallDiskSize)
	holder := startCommand(t, exec.Command("unshare", "-m", "sh", "-c", script, path))
	holder.waitFor("mounted")
	return smallDisk{holder, path, "/proc/" + holder.pid() + "/root" + path}
}

// start runs kernelight where the disk is mounted, with tmp for its TMPDIR.
func (d smallDisk) start(tmp string, args ...string) *process {
	command := exec.Command("nsenter", append([]string{"-t", d.holder.pid(), "-m", binary}, args...)...)
	command.Env = append(os.Environ(), "TMPDIR="+tmp)
	return startCommand(d.holder.t, command)
}

// fill uses all of the disk but so many bytes.
func (d smallDisk) fill(free int64) {
	path := filepath.Join(d.seenAt, "filler")
	_ = os.WriteFile(path, make([]byte, smallDiskSize), 0o666) // It stops when the disk is full.
	info, err := os.Stat(path)
	testenv.Must(d.holder.t, err)
	testenv.Must(d.holder.t, os.Truncate(path, info.Size()-free))
}

func TestForceOnANearlyFullDiskKeepsTheOldOutput(t *testing.T) {
	t.Parallel()
	s, disk := serve(t, 1).load(), newSmallDisk(t)
	stored, page := filepath.Join(disk.path, "run.trace"), filepath.Join(disk.path, "run.html")
	disk.start("", "import", modern, "-o", stored).exits(0)
	testenv.WriteFile(t, disk.seenAt, "run.html", []byte("precious"))
	want := testenv.AllEvents(t, testenv.Open(t, filepath.Join(disk.seenAt, "run.trace")))
	disk.fill(12 << 10)

	disk.start("", "attach", s.pid(), "-d", "1h", "-o", stored, "--force").exits(1, "no space left")
	disk.start("", "export", stored, "-o", page, "--format", "html", "--force").exits(1, "no space left")
	testenv.SameEvents(t, testenv.AllEvents(t, testenv.Open(t, filepath.Join(disk.seenAt, "run.trace"))), want)
	if got, _ := os.ReadFile(filepath.Join(disk.seenAt, "run.html")); string(got) != "precious" {
		t.Errorf("the page holds %.40q, want it unchanged", got)
	}
	if got := namesIn(t, disk.seenAt); !slices.Equal(got, []string{"filler", "run.html", "run.trace"}) {
		t.Errorf("the disk holds %v, want nothing new", got)
	}
}

func TestForceKeepsAFilesMode(t *testing.T) {
	t.Parallel()
	output := testenv.WriteFile(t, t.TempDir(), "out.folded", nil)
	testenv.Must(t, os.Chmod(output, 0o600))
	start(t, "export", modern, "--format", "folded", "-o", output, "--force").exits(0)
	checkPrivate(t, output)
}

func checkPrivate(t *testing.T, path string) {
	t.Helper()
	testenv.Must(t, filepath.Walk(path, func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has mode %v, want it closed to other users", path, info.Mode())
		}
		return err
	}))
}

func TestForceDoesNotReplaceARunningCapture(t *testing.T) {
	t.Parallel()
	client, path := serve(t, 1).load().recording()
	start(t, "import", modern, "-o", path, "--force").exits(1, "still writing")
	testenv.Must(t, client.Process.Kill())
	<-client.exited
	start(t, "import", modern, "-o", path, "--force").exits(0)
	if got := namesIn(t, path); !slices.Equal(got, []string{"counters", "events", "manifest.json"}) {
		t.Errorf("the trace holds %v, want nothing of the killed capture", got)
	}
}

func withTMPDIR(t *testing.T, tmp string, args ...string) *process {
	t.Helper()
	command := exec.Command(binary, args...)
	command.Env = append(os.Environ(), "TMPDIR="+tmp)
	return startCommand(t, command)
}

func TestALaterRunRemovesWhatKilledOnesLeft(t *testing.T) {
	t.Parallel()
	tmp, folder, pipe := t.TempDir(), t.TempDir(), filepath.Join(t.TempDir(), "pipe")
	unread := filepath.Join(t.TempDir(), "unread") // An export to it waits, with its input in a temporary trace.
	testenv.Must(t, syscall.Mkfifo(pipe, 0o600))
	testenv.Must(t, syscall.Mkfifo(unread, 0o600))
	pid := serve(t, 1).pid()
	withTMPDIR(t, tmp, watchArguments(t, pid, "--kernels", "never")...).watching()
	alive := namesIn(t, tmp)
	victims := []*process{
		withTMPDIR(t, tmp, watchArguments(t, pid, "--kernels", "never")...),
		withTMPDIR(t, tmp, "export", exported(t, stepsOf(t, 10), "perfetto"), "--format", "csv", "-o", unread),
		withTMPDIR(t, tmp, "import", pipe, "-o", filepath.Join(folder, "killed.trace")),
	}
	eventually(t, "each holds a folder", func() bool {
		inTmp, _ := filepath.Glob(filepath.Join(tmp, "*", ".kernelight-lock"))
		beside, _ := filepath.Glob(filepath.Join(folder, "*", ".kernelight-lock"))
		return len(inTmp) == 3 && len(beside) == 1
	})
	for _, victim := range victims {
		testenv.Must(t, victim.Process.Kill())
		<-victim.exited
	}
	withTMPDIR(t, tmp, "import", modern, "-o", filepath.Join(folder, "run.trace")).exits(0)
	if got := namesIn(t, tmp); !slices.Equal(got, alive) {
		t.Errorf("TMPDIR holds %v, want only the live watch's %v", got, alive)
	}
	if got := namesIn(t, folder); !slices.Equal(got, []string{"run.trace"}) {
		t.Errorf("the output's folder holds %v, want only run.trace", got)
	}
}

func TestWatchLosesNothingWhenTMPDIRFills(t *testing.T) {
	t.Parallel()
	s, disk := serve(t, 1), newSmallDisk(t)
	w := disk.start(disk.path, watchArguments(t, s.pid())...).watching()
	s.load()
	w.shows("rank_steps_total")
	filledAt := time.Now()
	disk.fill(0)
	saved := w.saves("disk-full")
	query := trace.Query{Kinds: []trace.Kind{trace.Step}, Columns: trace.AllColumns}
	steps := testenv.Events(t, testenv.Open(t, saved.Trace), query)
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
	w.saves("requested")
	w.interrupt().exits(0)
}

func TestWatchSavesWhatFitsWhenItsOnlyDiskFills(t *testing.T) {
	t.Parallel()
	s, disk := serve(t, 1).load(), newSmallDisk(t)
	w := disk.start(disk.path, watchArguments(t, s.pid(), "-o", disk.path)...).watching()
	eventually(t, "it keeps a few seconds", func() bool {
		kept, _ := filepath.Glob(filepath.Join(disk.seenAt, "*/ring.trace/events/*"))
		return len(kept) >= 4
	})
	disk.fill(0)
	w.exits(1, "no space left")
	saved := filepath.Join(disk.seenAt, filepath.Base(w.saves("disk-full").Trace))
	if len(eventsOf(t, saved, trace.Kernel)) == 0 {
		t.Error("the trace has no kernels, want the latest")
	}
}

func TestWatchExitsWith1AfterAFailedSave(t *testing.T) {
	t.Parallel()
	disk := newSmallDisk(t)
	w := disk.start("", watchArguments(t, serve(t, 1).pid(), "-o", disk.path)...).watching()
	disk.fill(0)
	testenv.Must(t, w.Process.Signal(syscall.SIGUSR1))
	w.waitFor("nothing was saved")
	w.interrupt().exits(1, "1 trace could not be saved", "no space left")
}

func TestOnlyTheOwnerOrRootMayAskWatchToSave(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		testenv.Missing(t, "root, to run as other users")
	}
	const owner, stranger = 61003, 61004
	folder := filepath.Join(filepath.Dir(binary), "watched")
	log := testenv.WriteFile(t, folder, "private.log", nil)
	testenv.Must(t, os.Chown(folder, owner, owner))
	testenv.Must(t, os.Chmod(log, 0o644))
	pid := asUser(t, owner, "serve", "--port", "0").ready().pid()
	w := asUser(t, owner, watchArguments(t, pid, "-o", folder, "--logs", log)...).watching()
	testenv.WriteFile(t, folder, "private.log", []byte("INFO a line\n"))
	for _, c := range []struct {
		uid          uint32
		header, want string
	}{
		{stranger, "Accept: */*", "came from uid 61004"},
		{owner, "Origin: " + w.url, "a web page may not"},
		{owner, "Accept: */*", `"reason":"user"`},
		{0, "Accept: */*", `"reason":"user"`},
	} {
		const script = `exec 3<>"/dev/tcp/${0/://}"; printf 'POST /save HTTP/1.0\r\n%s\r\n\r\n' "$1" >&3; cat <&3`
		client := exec.Command("bash", "-c", script, strings.TrimPrefix(w.url, "http://"), c.header)
		client.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: c.uid, Gid: c.uid}}
		if got, err := client.CombinedOutput(); !bytes.Contains(got, []byte(c.want)) {
			t.Errorf("uid %d with %q got %s (%v), want %s", c.uid, c.header, got, err, c.want)
		}
	}
	saved := w.saves("requested").Trace
	if got := namesIn(t, filepath.Join(saved, "logs")); !slices.Equal(got, []string{"private.log"}) {
		t.Errorf("the trace's logs are %v, want private.log", got)
	}
	checkPrivate(t, saved)
}

func TestAnInterruptGivesUpAStalledAgentAndKeepsTheTrace(t *testing.T) {
	t.Parallel()
	client, path := serve(t, 2).load().recording()
	agent := children(client.Process.Pid)[0]
	testenv.Must(t, syscall.Kill(agent, syscall.SIGSTOP))
	client.interrupt().exits(1, "since the interrupt", path)
	checkBothRanks(t, path, "capture-cut-short")
	eventually(t, "the agent is ended", func() bool { return !running(agent) })
}

func TestTheDocumentedRecipeReadsOnlyTheTracesOwnSegments(t *testing.T) {
	t.Parallel()
	python := testenv.Python(t, "pyarrow")
	page, err := os.ReadFile(testenv.Fixture("../docs/trace-format.md"))
	testenv.Must(t, err)
	_, recipe, _ := strings.Cut(string(page), "```python\n")
	recipe, _, _ = strings.Cut(recipe, "```")
	stored, imported := filepath.Join(t.TempDir(), "run.trace"), filepath.Join(t.TempDir(), "run.trace")
	testenv.Must(t, os.CopyFS(stored, os.DirFS(testenv.Fixture("traces/v1.trace"))))
	start(t, "import", modern, "-o", imported).exits(0)
	for _, path := range []string{stored, imported} {
		events := testenv.AllEvents(t, testenv.Open(t, path))
		want := len(slices.DeleteFunc(events, func(e trace.Event) bool { return e.Kind == trace.Counter }))
		content, err := os.ReadFile(filepath.Join(path, "events", namesIn(t, filepath.Join(path, "events"))[0]))
		testenv.Must(t, err)
		testenv.WriteFile(t, path, "events/00000001 (1).arrow", content)
		command := exec.Command(python, "-c", recipe+"print(events.num_rows)")
		command.Dir = filepath.Dir(path)
		if got := startCommand(t, command).exits(0).stdout.String(); got != fmt.Sprintln(want) {
			t.Errorf("%s: the recipe read %s events, want %d", path, got, want)
		}
	}
}
