//go:build linux && amd64

package main

import (
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kernelight/kernelight/fixtures/lab"
	"github.com/kernelight/kernelight/fixtures/standin"
)

func unpreparedWorker(t *testing.T, command *exec.Cmd) gpuWorker {
	t.Helper()
	w := startGPUWorker(t, command, command.Env...)
	w.do("ready")
	return w
}

func wantPlanted(t *testing.T, path string) {
	t.Helper()
	report := reportOf(t, path)
	if report.Ranks[0].KernelCount != 9 || !slices.Equal(findingIDs(report), []string{"late-attach"}) ||
		!strings.Contains(report.Findings[0].Summary, "NVTX") {
		t.Errorf("%+v", report)
	}
}

func TestAnInjectedWorkerIsLikeOneFromRun(t *testing.T) {
	w := unpreparedWorker(t, exec.Command(standins(t, 1, "").Restless(), "sleep"))
	start(
		t,
		"attach",
		w.pid(),
		"-o",
		filepath.Join(t.TempDir(), "t"),
	).exits(
		1,
		"uses CUDA",
		"pass --inject",
		"experimental",
		"could crash",
	)
	start(t, "attach", "--inject", "--engine-url", "http://127.0.0.1:1").exits(2, "choose one")
	for _, flags := range [][]string{{"--inject"}, {}, {"--inject"}} {
		client, path := w.attach(flags...)
		w.do("launch 9")
		client.interrupt().exits(0, "the probe was injected")
		wantPlanted(t, path)
	}
	if table := start(t, "ps", w.pid()).exits(0).stdout.String(); !strings.HasSuffix(table, "probe\n") {
		t.Error(table)
	}
	w.endsCleanly()
}

func TestAnInjectionCanBeInterruptedAtAnyMoment(t *testing.T) {
	build, random := standins(t, 1, ""), rand.New(rand.NewPCG(11, 1))
	for round := range 12 {
		w := unpreparedWorker(t, exec.Command(build.Restless(), "compute", "signal"))
		client := start(t, "attach", w.pid(), "--inject", "-d", "1h", "-o", filepath.Join(t.TempDir(), "t"))
		for !isInjecting(children(client.Process.Pid)) && client.stderr.String() == "" {
			time.Sleep(100 * time.Microsecond)
		}
		time.Sleep(time.Duration(random.IntN(4000)) * time.Microsecond)
		if round%3 == 0 {
			client.interrupt()
		} else {
			for _, agent := range children(client.Process.Pid) {
				_ = syscall.Kill(agent, syscall.SIGKILL)
			}
		}
		<-client.exited
		w.do("launch 1")
		w.endsCleanly()
	}
}

// isInjecting goes by the lock that an agent takes just before it stops a thread.
func isInjecting(agents []int) bool {
	for _, pid := range agents {
		links, _ := filepath.Glob(filepath.Join("/proc", strconv.Itoa(pid), "fd", "*"))
		for _, link := range links {
			if target, _ := os.Readlink(link); strings.HasPrefix(target, "mnt:") {
				return true
			}
		}
	}
	return false
}

func TestInjectionIntoContainers(t *testing.T) {
	s, build := newSite(t), standins(t, 1, "")
	s.dockerHost()
	s.container("gpu", slices.Concat(lab.WithLibraries, []string{
		"--read-only",
		"--tmpfs",
		"/tmp:noexec",
		"--tmpfs",
		"/var/tmp:exec",
		"-v",
		string(build) + ":" + string(build) + ":ro",
		"-v",
		standin.Toolkits()[1] + ":" + standin.Toolkits()[1] + ":ro",
	})...)
	startInside := func(user string) (w gpuWorker, inner, outer string) {
		mark := "MARK=" + filepath.Base(s.Folder) // other tests run the same program
		w = unpreparedWorker(
			t,
			s.Docker("exec", "-i", "--user", user, "--env", mark+"r", "gpu", build.Restless(), "sleep", "signal"),
		)
		outer = s.output(exec.Command("sh", "-c", "grep -ls '"+mark+"[r]' /proc/[0-9]*/environ | cut -d/ -f3"))
		return w, s.output(s.Docker("exec", "gpu", "pidof", "restless")), outer
	}
	record := func(w gpuWorker, args ...string) {
		client, path := s.attach(append(args, "--inject")...)
		client.waitFor("Recording")
		w.do("launch 9")
		client.interrupt().exits(0)
		wantPlanted(t, path)
		w.endsCleanly()
	}

	w, inner, outer := startInside("4242")
	client, _ := s.attach(inner, "--inject", "--container", "gpu")
	client.exits(1, "it belongs to uid 4242", "this container lacks SYS_PTRACE, so attach from its host")
	record(w, outer, "--ssh", "n41")

	w, inner, _ = startInside("0")
	record(w, inner, "--container", "gpu")
	if left := s.output(
		s.Docker("exec", "gpu", "find", "/tmp", "/var/tmp", "-maxdepth", "1", "-name", "libkernelight*"),
	); left != "" {
		t.Error("it left", left)
	}
}
