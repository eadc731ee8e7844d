package inject

import (
	"bytes"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/kernelight/kernelight/collector/probe"
	"github.com/kernelight/kernelight/fixtures/testenv"
)

func TestEachDenialGetsItsOwnCauseAndFix(t *testing.T) {
	const all, dockers, none = "000001ffffffffff", "00000000a80425fb", "0"
	user := func(id, capabilities, obtainable string) credentials {
		ids := strings.Repeat(id+"\t", 4)
		return parseCredentials(map[string]string{"Uid": ids, "Gid": ids, "CapEff": capabilities, "CapBnd": obtainable})
	}
	ops := user("1000", none, all)
	root := user("0", all, all)
	contained := user("0", dockers, dockers)
	for _, c := range []struct {
		want   string
		rights ptraceRights
	}{
		{
			"ptrace_scope is 1, so debugging it takes CAP_SYS_PTRACE; pass --sudo",
			ptraceRights{ours: ops, theirs: ops, yama: "1"},
		},
		{
			"ptrace_scope is 2, so debugging it takes CAP_SYS_PTRACE; pass --sudo",
			ptraceRights{ours: ops, theirs: ops, yama: "2"},
		},
		{
			"ptrace_scope is 3, which forbids all debugging",
			ptraceRights{ours: root, theirs: ops, yama: "3"},
		},
		{
			"takes CAP_SYS_PTRACE; this container lacks SYS_PTRACE, so attach from its host",
			ptraceRights{ours: contained, theirs: contained, yama: "1", underSeccomp: true},
		},
		{
			"seccomp filter or security profile forbids ptrace; this container lacks SYS_PTRACE",
			ptraceRights{ours: contained, theirs: contained, yama: "0", underSeccomp: true},
		},
		{
			"it belongs to uid 0, and we are uid 1000; log in as that user, or: pass --sudo",
			ptraceRights{ours: ops, theirs: root, yama: "1"},
		},
		{
			"it belongs to uid 1000, and we are uid 0; log in as that user, or: this container lacks",
			ptraceRights{ours: contained, theirs: ops},
		},
		{
			"not dumpable, as after a change of user, so its own user may not debug it; pass --sudo",
			ptraceRights{ours: ops, theirs: ops, undumpable: true},
		},
		{
			"it has capabilities that we lack; pass --sudo",
			ptraceRights{ours: ops, theirs: user("1000", "4000", all)},
		},
		{
			"a security policy, such as SELinux, AppArmor or seccomp, forbids debugging it; the audit",
			ptraceRights{ours: root, theirs: ops, yama: "1"},
		},
	} {
		if got := c.rights.denialError().Error(); !strings.Contains(got, c.want) {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

// startCat starts an idle process that has loaded its libraries, and returns its pid.
func startCat(t *testing.T) int {
	t.Helper()
	command := exec.Command("cat")
	input, _ := command.StdinPipe()
	output, _ := command.StdoutPipe()
	testenv.Must(t, command.Start())
	t.Cleanup(func() {
		_ = command.Process.Kill()
		_ = command.Wait()
	})
	_, _ = input.Write([]byte("x"))
	_, err := output.Read(make([]byte, 1))
	testenv.Must(t, err)
	return command.Process.Pid
}

func TestAnotherTracerIsNamed(t *testing.T) {
	pid := startCat(t)
	runtime.LockOSThread() // It stays locked, so that the thread and its name end with the test.
	name := "/proc/thread-self/comm"
	if unix.Gettid() == os.Getpid() {
		t.Run("off the main thread", TestAnotherTracerIsNamed)
		runtime.UnlockOSThread()
		return
	}
	testenv.Must(t, os.WriteFile(name, []byte("gdb"), 0))
	testenv.Must(t, unix.PtraceSeize(pid))
	if _, err := Open(pid); err == nil || !strings.Contains(err.Error(), `"gdb" (pid`) {
		t.Errorf("got the error %v, want one that names gdb", err)
	}
}

func TestAProbeForANewerGlibcIsPassedOver(t *testing.T) {
	path, err := probe.Library(t.Context(), t.TempDir())
	testenv.Must(t, err)
	suited, err := os.ReadFile(path)
	testenv.Must(t, err)
	p, err := Open(startCat(t))
	testenv.Must(t, err)
	defer p.Close()
	newer := bytes.ReplaceAll(suited, []byte("\x00GLIBC_2.17\x00"), []byte("\x00GLIBC_2.99\x00"))
	if _, err := p.extractStub(newer); err == nil || !strings.Contains(err.Error(), "needs GLIBC_2.99") {
		t.Errorf("got the error %v, want one that names GLIBC_2.99", err)
	}
	chosen, _, err := p.chooseBuild(func(yield func([]byte, error) bool) {
		if yield(newer, nil) {
			yield(suited, nil)
		}
	})
	if !bytes.Equal(chosen, suited) {
		t.Error("it did not take the second build:", err)
	}
}

func TestOnlyALiveTracerOfAnotherNameIsRefused(t *testing.T) {
	t.Parallel()
	const unreadable = "4194304" // Every pid is below this.
	own, parent := strconv.Itoa(os.Getpid()), strconv.Itoa(os.Getppid())
	for name, c := range map[string]struct {
		readings    []string
		wantRefusal bool
	}{
		"no tracer":           {[]string{"0", "0"}, false},
		"another injection":   {[]string{own, own}, false},
		"one that has exited": {[]string{unreadable, "0"}, false},
		"one that is hidden":  {[]string{unreadable, unreadable}, true},
		"a debugger":          {[]string{parent, parent}, true},
	} {
		reads := 0
		err := checkTracer(func() string {
			reads++
			return c.readings[reads-1]
		})
		if (err != nil) != c.wantRefusal {
			t.Errorf("%s: got the error %v, want one: %v", name, err, c.wantRefusal)
		}
	}
}
