//go:build integration

package main

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/kernelight/kernelight/cmd/internal/console"
	tmux "github.com/kernelight/kernelight/fixtures/terminal"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

// pane is the real program running in tmux, under a shell that reports afterwards how it left the terminal.
type pane struct {
	*tmux.Terminal
	t *testing.T
	// dir is both its working directory and its temporary directory.
	dir string
}

// inTmux starts kernelight with the given arguments in a terminal of 100×30.
func inTmux(t *testing.T, args ...string) pane {
	t.Helper()
	testenv.Program(t, "tmux")
	dir := t.TempDir()
	commandLine := console.QuotePath(binary)
	for _, arg := range args {
		commandLine += " '" + arg + "'"
	}
	script := fmt.Sprintf(`cd '%s'; before=$(stty -g); TMPDIR=$PWD %s; status=$?; `+
		`[ "$before" = "$(stty -g)" ] && echo restored; echo "status $status"; read -r _`, dir, commandLine)
	terminal, err := tmux.Start(100, 30, script)
	testenv.Must(t, err)
	t.Cleanup(terminal.Close)
	return pane{terminal, t, dir}
}

// shows waits until the screen holds all the phrases.
func (p pane) shows(phrases ...string) pane {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.t.Context(), patience)
	defer cancel()
	_, err := p.Await(ctx, tmux.Shows(phrases...))
	testenv.Must(p.t, err)
	return p
}

// press sends keys, named as for tmux's send-keys.
func (p pane) press(keys ...string) pane {
	p.t.Helper()
	testenv.Must(p.t, p.Press(keys...))
	return p
}

// resize sets the terminal's size.
func (p pane) resize(width, height int) pane {
	p.t.Helper()
	_, err := p.Tmux("resize-window", "-x", strconv.Itoa(width), "-y", strconv.Itoa(height))
	testenv.Must(p.t, err)
	return p
}

// expandFormat returns the value of a tmux format, such as #{pane_pid}.
func (p pane) expandFormat(format string) string {
	p.t.Helper()
	answer, err := p.Tmux("display-message", "-p", format)
	testenv.Must(p.t, err)
	return strings.TrimSpace(answer)
}

// isLeftAsItWas waits for the program to exit with a status. It checks that the terminal's modes were restored, and
// that only the given files remain.
func (p pane) isLeftAsItWas(status int, files ...string) {
	p.t.Helper()
	p.shows("restored", fmt.Sprint("status ", status))
	if got := p.expandFormat("#{alternate_on} #{mouse_any_flag} #{cursor_flag}"); got != "0 0 1" {
		p.t.Errorf("the alternate screen, mouse and cursor modes are %s, want 0 0 1", got)
	}
	if got := namesIn(p.t, p.dir); !slices.Equal(got, files) {
		p.t.Errorf("it left the files %v, want %v", got, files)
	}
}

func TestTheBrowserInARealTerminal(t *testing.T) {
	t.Parallel()
	const clickOnSecondTab = "\x1b[<0;16;1M\x1b[<0;16;1m"
	input := testenv.Shared(t, "traces/dlrm-8rank")
	p := inTmux(t, "view", input).shows("rank 7")
	p.press("c").shows("arrives last of 8", "LATE")
	p.resize(50, 10).shows("needs at least")
	p.resize(80, 24).shows("LATE")
	p.press("-l", clickOnSecondTab).shows("collective-wait")
	p.press("1", "m", "e", "part.trace", "Enter").shows("Wrote")
	p.press("q").isLeftAsItWas(0, "part.trace")

	wholeNS := verdictOf(t, input).DeviceNS
	if got := verdictOf(t, filepath.Join(p.dir, "part.trace")).DeviceNS; got == 0 || got >= wholeNS {
		t.Errorf("the saved range has %d ns of device work, want a part of %d", got, wholeNS)
	}
}

func TestTheBrowserRestoresTheTerminalOnEveryWayOut(t *testing.T) {
	t.Parallel()
	path := testenv.Fixture("traces/v1.trace")
	inTmux(t, "view", path).shows("q quit").press("C-c").isLeftAsItWas(0)
	inTmux(t, "view", "absent.trace").shows("no such file").isLeftAsItWas(1)
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGHUP} {
		p := inTmux(t, "view", path).shows("q quit")
		shell, err := strconv.Atoi(p.expandFormat("#{pane_pid}"))
		testenv.Must(t, err)
		testenv.Must(t, syscall.Kill(children(shell)[0], signal))
		p.isLeftAsItWas(1)
	}
}

func TestTheLiveDemoPausesAndSaves(t *testing.T) {
	t.Parallel()
	p := inTmux(t, "demo", "--view").shows("LIVE", "rank 1", "gemm")
	p.press("Space").shows("PAUSED")
	p.press("e", "live.trace", "Enter").shows("Wrote")
	p.press("q").isLeftAsItWas(0, "live.trace")
	ranks := verdictOf(t, filepath.Join(p.dir, "live.trace")).Ranks
	if len(ranks) != 2 {
		t.Fatalf("the trace has %d ranks, want 2", len(ranks))
	}
	if ranks[0].KernelCount == 0 {
		t.Error("rank 0 has no kernels, want some")
	}
}

func TestALiveViewTakesUpARestartedEngineAndNoOther(t *testing.T) {
	t.Parallel()
	arguments := []string{"serve", "--port", "0", "--e2e-timeout", "78m"} // No other test's engine has this timeout.
	first := start(t, arguments...).ready().load()
	start(t, arguments...).ready() // This one has the same command line, but was there all along.
	p := inTmux(t, "view", "--live", first.pid()).shows("LIVE", "pid "+first.pid(), "gemm")
	testenv.Must(t, first.Process.Kill())
	p.shows("WAITING FOR WORKERS", "gemm")

	second := start(t, arguments...).ready().load()
	p.resize(100, 60).shows("LIVE", "pid "+second.pid())
	var pidsWithKernels []string
	var saved []string
	eventually(t, "the new worker's kernels arrive", func() bool {
		name := fmt.Sprintf("live%03d.trace", len(saved))
		saved = append(saved, name)
		p.press("e", name, "Enter").shows("Wrote " + name).press("Space").shows("LIVE")
		pidsWithKernels = nil
		reader := testenv.Open(t, filepath.Join(p.dir, name))
		for _, worker := range reader.Workers() {
			kernels := trace.Query{Workers: []int32{worker.ID}, Kinds: []trace.Kind{trace.Kernel}}
			if len(testenv.Events(t, reader, kernels)) > 0 {
				pidsWithKernels = append(pidsWithKernels, worker.PID.String())
			} else if worker.Role != trace.HostRole && worker.PID.String() != second.pid() {
				t.Fatalf("it took up pid %s, want only %s and %s", worker.PID, first.pid(), second.pid())
			}
		}
		return slices.Contains(pidsWithKernels, second.pid())
	})
	if want := []string{first.pid(), second.pid()}; !slices.Equal(pidsWithKernels, want) {
		t.Errorf("got kernels of the pids %v, want %v", pidsWithKernels, want)
	}
	p.press("q").isLeftAsItWas(0, saved...)
}

func TestALiveViewTakesUpAWorkerThatStartsLater(t *testing.T) {
	t.Parallel()
	testenv.Program(t, "tmux")
	// The shell is the parent of both engines. It starts the second when it reads a line.
	shell := exec.Command("sh", "-c", `"$0" serve --port 0 & a=$!; read -r _; "$0" serve --port 0 & b=$!; `+
		`read -r _; kill $a $b; wait`, binary)
	input, err := shell.StdinPipe()
	testenv.Must(t, err)
	testenv.Must(t, shell.Start())
	t.Cleanup(func() {
		testenv.Must(t, input.Close())
		_ = shell.Wait() // Its status is that of the engines, which it has killed.
	})
	engineAfterCount := func(count int) string {
		eventually(t, "an engine starts", func() bool { return len(children(shell.Process.Pid)) > count })
		return strconv.Itoa(children(shell.Process.Pid)[count])
	}
	first := engineAfterCount(0)
	p := inTmux(t, "view", "--live", strconv.Itoa(shell.Process.Pid)).resize(100, 60).shows("pid " + first)
	_, err = fmt.Fprintln(input)
	testenv.Must(t, err)
	p.shows("pid "+first, "pid "+engineAfterCount(1))
	p.press("q").isLeftAsItWas(0)
}

func TestALiveViewOfAMissingProcessFails(t *testing.T) {
	t.Parallel()
	inTmux(t, "view", "--live", "4194304").shows("there is no process 4194304").isLeftAsItWas(1)
}
