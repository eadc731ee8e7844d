package inject

import (
	"bytes"
	"os"
	"os/exec"
	"runtime"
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
		return credentialsIn(map[string]string{"Uid": ids, "Gid": ids, "CapEff": capabilities, "CapBnd": obtainable})
	}
	ops, root, contained := user("1000", none, all), user("0", all, all), user("0", dockers, dockers)
	for want, r := range map[string]rights{
		"ptrace_scope is 1, so debugging it takes CAP_SYS_PTRACE; pass --sudo":                     {ours: ops, theirs: ops, yama: "1"},
		"ptrace_scope is 2, so debugging it takes CAP_SYS_PTRACE; pass --sudo":                     {ours: ops, theirs: ops, yama: "2"},
		"ptrace_scope is 3, which forbids all debugging":                                           {ours: root, theirs: ops, yama: "3"},
		"takes CAP_SYS_PTRACE; this container lacks SYS_PTRACE, so attach from its host":           {ours: contained, theirs: contained, yama: "1", filtered: true},
		"seccomp filter or security profile forbids ptrace; this container lacks SYS_PTRACE":       {ours: contained, theirs: contained, yama: "0", filtered: true},
		"it belongs to uid 0, and we are uid 1000; log in as that user, or: pass --sudo":           {ours: ops, theirs: root, yama: "1"},
		"it belongs to uid 1000, and we are uid 0; log in as that user, or: this container lacks":  {ours: contained, theirs: ops},
		"not dumpable, as after a change of user, so its own user may not debug it; pass --sudo":   {ours: ops, theirs: ops, undumpable: true},
		"it has capabilities that we lack; pass --sudo":                                            {ours: ops, theirs: user("1000", "4000", all)},
		"a security policy, such as SELinux, AppArmor or seccomp, forbids debugging it; the audit": {ours: root, theirs: ops, yama: "1"},
	} {
		if got := r.refusal().Error(); !strings.Contains(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func startSleeper(t *testing.T) int {
	t.Helper()
	command := exec.Command("cat")
	input, _ := command.StdinPipe()
	output, _ := command.StdoutPipe()
	testenv.Must(t, command.Start())
	t.Cleanup(func() { _, _ = command.Process.Kill(), command.Wait() })
	_, _ = input.Write([]byte("x"))
	_, err := output.Read(make([]byte, 1)) // its libraries are loaded
	testenv.Must(t, err)
	return command.Process.Pid
}

func TestAnotherTracerIsNamed(t *testing.T) {
	pid := startSleeper(t)
	runtime.LockOSThread() // for good, so that the thread and its name end with the test
	name := "/proc/thread-self/comm"
	if unix.Gettid() == os.Getpid() {
		t.Run("off the main thread", TestAnotherTracerIsNamed)
		runtime.UnlockOSThread()
		return
	}
	testenv.Must(t, os.WriteFile(name, []byte("gdb"), 0))
	testenv.Must(t, unix.PtraceSeize(pid))
	if _, err := Open(pid); err == nil || !strings.Contains(err.Error(), `"gdb" (pid`) {
		t.Error(err)
	}
}

func TestAProbeForANewerGlibcIsPassedOver(t *testing.T) {
	path, err := probe.Library(t.Context(), t.TempDir())
	testenv.Must(t, err)
	suited, err := os.ReadFile(path)
	testenv.Must(t, err)
	p, err := Open(startSleeper(t))
	testenv.Must(t, err)
	defer p.Close()
	newer := bytes.ReplaceAll(suited, []byte("\x00GLIBC_2.17\x00"), []byte("\x00GLIBC_2.99\x00"))
	if _, err := p.stubOf(newer); err == nil || !strings.Contains(err.Error(), "needs GLIBC_2.99") {
		t.Error(err)
	}
	chosen, _, err := p.chooseBuild(
		func(yield func([]byte, error) bool) { _ = yield(newer, nil) && yield(suited, nil) },
	)
	if !bytes.Equal(chosen, suited) {
		t.Error("it did not take the second build:", err)
	}
}
