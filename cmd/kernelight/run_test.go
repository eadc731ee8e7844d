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
	t.Parallel()
	const noCompiler = "CC=no-such-compiler"
	cache := t.TempDir()
	run := func(variable string, args ...string) *process {
		command := exec.Command(binary, append([]string{"run"}, args...)...)
		command.Env = append(os.Environ(), "XDG_CACHE_HOME="+cache, variable)
		command.Dir = t.TempDir() // Nothing may come from the checkout.
		command.Stdin = strings.NewReader("typed\n")
		return startCommand(t, command)
	}
	run(noCompiler, "true").wantExit(1, `no C compiler "no-such-compiler"`)

	setting := run("CC=cc -Wall -Wextra -Werror", "--print-env").wantExit(0).stdout.String()
	built := listDirectory(t, filepath.Join(cache, "kernelight"))
	if len(built) != 1 {
		t.Fatalf("the cache holds %v, want only the probe", built)
	}
	wantEqual(t, "--print-env", setting, "CUDA_INJECTION64_PATH="+filepath.Join(cache, "kernelight", built[0])+"\n")

	const script = `read line; echo "$line $$ $0"; env | grep ^CUDA_INJ; exit 42`
	shell := run(noCompiler, "sh", "-c", script, "--print-env").wantExit(42)
	wantEqual(t, "the command's output", shell.stdout.String(), "typed "+shell.pid()+" --print-env\n"+setting)

	trapping := run(noCompiler, "--", "sh", "-c", `trap 'exit 9' USR1; echo ready >&2; while sleep 0.05; do :; done`)
	trapping.waitForStderr("ready")
	testenv.Must(t, trapping.Process.Signal(syscall.SIGUSR1))
	trapping.wantExit(9)

	run(noCompiler, "no-such-server").wantExit(1, "not found")
	run("CUDA_INJECTION64_PATH=/opt/nsys/libToolsInjection64.so", "true").wantExit(1, "already names another tool")
}
