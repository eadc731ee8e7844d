package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/kernelight/kernelight/fixtures/testenv"
)

func TestRunCompilesTheProbeOnceAndBecomesTheCommand(t *testing.T) {
	cache := t.TempDir()
	t.Setenv("XDG_CACHE_HOME", cache)
	t.Chdir(t.TempDir()) // nothing may come from the checkout
	t.Setenv("CC", "no-such-compiler")
	start(t, "run", "true").exits(1, `no C compiler "no-such-compiler"`)

	t.Setenv("CC", "cc -Wall -Wextra -Werror")
	setting := start(t, "run", "--print-env").exits(0).stdout.String()
	if !strings.HasPrefix(setting, "CUDA_INJECTION64_PATH="+cache) || strings.Count(setting, "\n") != 1 ||
		len(namesIn(t, filepath.Join(cache, "kernelight"))) != 1 {
		t.Fatalf("printed %q", setting)
	}

	t.Setenv("CC", "no-such-compiler")
	command := exec.Command(
		binary,
		"run",
		"sh",
		"-c",
		`read line; echo "$line $$ $0"; env | grep ^CUDA_INJ; exit 42`,
		"--print-env",
	)
	command.Stdin = strings.NewReader("typed\n")
	if p := startCommand(t, command).exits(42); p.stdout.String() != "typed "+p.pid()+" --print-env\n"+setting {
		t.Errorf("the command said %q", &p.stdout)
	}
	trapping := start(t, "run", "--", "sh", "-c", `trap 'exit 9' USR1; echo ready >&2; while sleep 0.05; do :; done`)
	trapping.waitFor("ready")
	testenv.Must(t, trapping.Process.Signal(syscall.SIGUSR1))
	trapping.exits(9)

	start(t, "run", "no-such-server").exits(1, "not found")
	t.Setenv("CUDA_INJECTION64_PATH", "/opt/nsys/libToolsInjection64.so")
	start(t, "run", "true").exits(1, "already names another tool")
}

func TestOnlyTheProbesUserOrRootMayAttach(t *testing.T) {
	if os.Geteuid() != 0 {
		testenv.Missing(t, "root, to run as another user")
	}
	w := prepared(t, standins(t, 1, ""))
	if table := asUser(
		t,
		61002,
		"ps",
		w.pid(),
	).exits(
		0,
	).stdout.String(); !strings.Contains(
		table,
		"only its own user (uid 0) or root",
	) {
		t.Error(table)
	}
}

func TestTheProbeMayBeLoadedAfterCUDAHasStarted(t *testing.T) {
	build := standins(t, 1, "")
	w := startGPUWorker(t, exec.Command(build.Worker()))
	w.do("init", "nvtx", "step", "inject "+build.Probe(), "inject "+build.Probe())
	// The program's NVTX has already settled on having no tool.
	if folded := foldedOf(
		t,
		w.record("step 2"),
	); !strings.Contains(folded, "worker 0;(no step);blas::gemm 80000\n") ||
		strings.Contains(folded, "worker 1") {
		t.Error(folded)
	}
	w.endsCleanly()
}
