//go:build integration && linux && amd64

package main

import (
	"fmt"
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
	"github.com/kernelight/kernelight/fixtures/testenv"
)

// startUnprobedWorker starts a stand-in worker that has no probe, and returns once it answers.
func startUnprobedWorker(t *testing.T, command *exec.Cmd) gpuWorker {
	t.Helper()
	w := startGPUWorker(t, command, command.Env...)
	w.do("ready")
	return w
}

// wantNineKernelsAfterInjection checks the trace of "launch 9" in a worker whose probe was injected.
func wantNineKernelsAfterInjection(t *testing.T, path string) {
	t.Helper()
	report := analyzeCompleteness(t, path)
	wantEqual(t, "kernels", report.Ranks[0].KernelCount, 9)
	wantEqual(t, "findings", strings.Join(findingIDs(report), " "), "late-attach")
	wantPhrases(t, "the finding", report.Findings[0].Summary, "NVTX")
}

func TestAnInjectedWorkerIsLikeOneFromRun(t *testing.T) {
	t.Parallel()
	w := startUnprobedWorker(t, exec.Command(standinBuild(t, cuda13, noSanitizer).BusyWorker(), "sleep"))
	w.wantAttachError("uses CUDA", "pass --inject", "experimental", "could crash")
	start(t, "attach", "--inject", "--engine-url", "http://127.0.0.1:1").wantExit(2, "choose one")
	for _, flags := range [][]string{{"--inject"}, {}, {"--inject"}} {
		client, path := w.attach(flags...)
		w.do("launch 9")
		client.interrupt().wantExit(0, "the probe was injected")
		wantNineKernelsAfterInjection(t, path)
	}
	if table := stdoutOf(t, "ps", w.pid()); !strings.HasSuffix(table, "probe\n") {
		t.Errorf("ps does not list the probe:\n%s", table)
	}
	w.wantCleanExit()
}

// This test is not parallel, because it has to catch an injection within the milliseconds that it takes.
func TestAnInjectionCanBeInterruptedAtAnyMoment(t *testing.T) {
	const wantInterruptions, maxAttempts = 12, 200
	build := standinBuild(t, cuda13, noSanitizer)
	random := rand.New(rand.NewPCG(11, 1))
	interruptions := 0
	for attempt := 0; interruptions < wantInterruptions; attempt++ {
		if attempt == maxAttempts {
			t.Fatalf("caught %d injections in %d attempts, want %d", interruptions, attempt, wantInterruptions)
		}
		w := startUnprobedWorker(t, exec.Command(build.BusyWorker(), "compute", "signal"))
		client := start(t, "attach", w.pid(), "--inject", "-d", "1h", "-o", newTracePath(t))
		if catchInjection(client) {
			interruptions++
		}
		time.Sleep(time.Duration(random.IntN(4000)) * time.Microsecond)
		if attempt%3 == 0 {
			client.interrupt()
		} else {
			testenv.Must(t, syscall.Kill(childPIDs(client.Process.Pid)[0], syscall.SIGKILL))
		}
		client.waitForExit()
		w.do("launch 1")
		w.wantCleanExit()
	}
}

// catchInjection returns true while the client's agent is in the middle of an injection, or false if it finished
// that unseen. It fails the test if the client exits, because nothing would then have been injected.
func catchInjection(client *process) bool {
	client.t.Helper()
	for !isInjecting(childPIDs(client.Process.Pid)) {
		if client.hasExited() {
			client.t.Fatalf("attach exited before it injected anything:\n%s", &client.stderr)
		}
		if strings.Contains(client.stderr.String(), "Recording") {
			return false
		}
		time.Sleep(100 * time.Microsecond)
	}
	return true
}

// isInjecting reports whether any of the agents holds the lock that it takes just before it stops a thread.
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
	s := newTestLab(t)
	build := standinBuild(t, cuda13, noSanitizer)
	toolkit := standin.Toolkits()[cuda13]
	s.startDockerHost()
	s.startContainer("gpu", slices.Concat(lab.WithLibraries, []string{
		"--read-only", "--tmpfs=/tmp:noexec", "--tmpfs=/var/tmp:exec",
		fmt.Sprintf("--volume=%s:%[1]s:ro", build), fmt.Sprintf("--volume=%s:%[1]s:ro", toolkit),
	})...)
	startInside := func(user string) (w gpuWorker, containerPID, hostPID string) {
		mark := "MARK=" + filepath.Base(s.Dir) // Other tests run the same program.
		command := s.Docker("exec", "-i", "--user", user, "--env", mark+"r", "gpu", build.BusyWorker(), "sleep",
			"signal")
		w = startUnprobedWorker(t, command)
		hostPID = s.mustRun(exec.Command("sh", "-c", "grep -ls '"+mark+"[r]' /proc/[0-9]*/environ | cut -d/ -f3"))
		return w, s.mustRun(s.Docker("exec", "gpu", "pidof", "busy_worker")), hostPID
	}
	record := func(w gpuWorker, args ...string) {
		client, path := s.startAttach(append(args, "--inject")...)
		client.waitForStderr("Recording")
		w.do("launch 9")
		client.interrupt().wantExit(0)
		wantNineKernelsAfterInjection(t, path)
		w.wantCleanExit()
	}

	w, containerPID, hostPID := startInside("4242")
	client, _ := s.startAttach(containerPID, "--inject", "--container", "gpu")
	client.wantExit(1, "it belongs to uid 4242", "this container lacks SYS_PTRACE, so attach from its host")
	record(w, hostPID, "--ssh", "n41")

	w, containerPID, _ = startInside("0")
	record(w, containerPID, "--container", "gpu")
	find := s.Docker("exec", "gpu", "find", "/tmp", "/var/tmp", "-maxdepth", "1", "-name", "libkernelight*")
	wantEqual(t, "probes left in the container", s.mustRun(find), "")
}
