package main

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/kernelight/kernelight/cmd/internal/console"
	tmux "github.com/kernelight/kernelight/fixtures/terminal"
	"github.com/kernelight/kernelight/fixtures/testenv"
)

// pane is the real program in tmux, under a shell that says afterwards how it left the terminal.
type pane struct {
	*tmux.Terminal
	t      *testing.T
	folder string // its working and temporary one
}

func inTmux(t *testing.T, args ...string) pane {
	t.Helper()
	if _, err := exec.LookPath("tmux"); err != nil {
		testenv.Missing(t, "tmux")
	}
	folder, line := t.TempDir(), console.QuotePath(binary)
	for _, arg := range args {
		line += " '" + arg + "'"
	}
	terminal, err := tmux.Start(
		100,
		30,
		fmt.Sprintf(
			`cd '%s'; before=$(stty -g); TMPDIR=$PWD %s; status=$?; [ "$before" = "$(stty -g)" ] && echo restored; echo "status $status"; read -r _`,
			folder,
			line,
		),
	)
	testenv.Must(t, err)
	t.Cleanup(terminal.Close)
	return pane{terminal, t, folder}
}

func (p pane) shows(phrases ...string) pane {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.t.Context(), patience)
	defer cancel()
	_, err := p.Await(ctx, tmux.Shows(phrases...))
	testenv.Must(p.t, err)
	return p
}

func (p pane) press(keys ...string) pane {
	p.t.Helper()
	testenv.Must(p.t, p.Press(keys...))
	return p
}

func (p pane) ask(format string) string {
	p.t.Helper()
	answer, err := p.Tmux("display-message", "-p", format)
	testenv.Must(p.t, err)
	return strings.TrimSpace(answer)
}

func (p pane) isLeftAsItWas(status int, files ...string) {
	p.t.Helper()
	p.shows("restored", fmt.Sprint("status ", status))
	if modes, left := p.ask(
		"#{alternate_on} #{mouse_any_flag} #{cursor_flag}",
	), namesIn(
		p.t,
		p.folder,
	); modes != "0 0 1" ||
		fmt.Sprint(left) != fmt.Sprint(files) {
		p.t.Errorf("it leaves the modes %s and the files %v", modes, left)
	}
}

func TestTheBrowserInARealTerminal(t *testing.T) {
	t.Parallel()
	p := inTmux(
		t,
		"view",
		testenv.Shared(t, "traces/dlrm-8rank"),
	).shows(
		"rank 7",
	).press(
		"c",
	).shows(
		"comes last of 8",
		"LATE",
	)
	_, err := p.Tmux("resize-window", "-x", "50", "-y", "10")
	testenv.Must(t, err)
	p.shows("needs at least")
	_, err = p.Tmux("resize-window", "-x", "80", "-y", "24")
	testenv.Must(t, err)
	p.shows("LATE").press("-l", "\x1b[<0;16;1M\x1b[<0;16;1m").shows("collective-wait") // a click on the second tab
	p.press("1", "m", "e", "part.trace", "Enter").shows("Wrote").press("q").isLeftAsItWas(0, "part.trace")
	whole := verdictOf(t, testenv.Shared(t, "traces/dlrm-8rank"))
	if part := verdictOf(
		t,
		filepath.Join(p.folder, "part.trace"),
	); part.DeviceNS == 0 ||
		part.DeviceNS >= whole.DeviceNS {
		t.Errorf("the range has %d of %d ns", part.DeviceNS, whole.DeviceNS)
	}
}

func TestTheBrowserRestoresTheTerminalOnEveryWayOut(t *testing.T) {
	t.Parallel()
	path := testenv.Fixture("traces/v1.trace")
	inTmux(t, "view", path).shows("q quit").press("C-c").isLeftAsItWas(0)
	inTmux(t, "view", "absent.trace").shows("no such file").isLeftAsItWas(1)
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGHUP} {
		p := inTmux(t, "view", path).shows("q quit")
		shell, _ := strconv.Atoi(p.ask("#{pane_pid}"))
		testenv.Must(t, syscall.Kill(children(shell)[0], signal))
		p.isLeftAsItWas(1)
	}
	start(t, "view", path).exits(1, "needs a terminal", "kernelight analyze")
}

func TestTheLiveDemoPausesAndSaves(t *testing.T) {
	t.Parallel()
	p := inTmux(t, "demo", "--view").shows("LIVE", "rank 1", "gemm").press("Space").shows("PAUSED")
	p.press("e", "live.trace", "Enter").shows("Wrote").press("q").isLeftAsItWas(0, "live.trace")
	if ranks := verdictOf(
		t,
		filepath.Join(p.folder, "live.trace"),
	).Ranks; len(ranks) != 2 ||
		ranks[0].KernelCount == 0 {
		t.Errorf("%+v", ranks)
	}
}
