package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/fixtures/lab"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

// skewVariable sets the static binary's wall clock ahead, by as many seconds as
// it has characters. Linux cannot give a namespace a wall clock of its own.
const skewVariable = "LAB_CLOCK_SKEW"

// staticBinary lies where the race detector's build, which needs a C library, finds it.
var staticBinary = sync.OnceValues(func() (string, error) {
	folder := filepath.Join(filepath.Dir(binary), "linux_"+runtime.GOARCH)
	overlay, err := skewedClocks(folder)
	if err != nil {
		return "", err
	}
	// These are the flags of `make build`, so that the two share their work.
	command := exec.Command(
		"go",
		"build",
		"-trimpath",
		"-overlay",
		overlay,
		"-ldflags=-s -w",
		"-o",
		filepath.Join(folder, "kernelight"),
		".",
	)
	command.Env = append(os.Environ(), "CGO_ENABLED=0", "GOFLAGS=")
	_, err = lab.Output(command)
	return filepath.Join(folder, "kernelight"), err
})

// skewedClocks writes an overlay that adds the skew wherever the far side turns its clock into a time of day.
func skewedClocks(folder string) (overlay string, err error) {
	replacements, reading := map[string]string{}, regexp.MustCompile(`\b(now|Now\(\)|wall|moment|began)\.UnixNano\(\)`)
	replace := func(path, text string) {
		replacements[path] = filepath.Join(folder, fmt.Sprint(len(replacements), ".txt"))
		err = errors.Join(err, os.MkdirAll(folder, 0o755), os.WriteFile(replacements[path], []byte(text), 0o644))
	}
	for _, name := range []string{"collector", "collector/recorder", "rpc"} {
		sources, _ := filepath.Glob(testenv.Fixture("../" + name + "/*.go"))
		for _, path := range sources {
			if source, _ := os.ReadFile(path); reading.Match(source) {
				replace(path, reading.ReplaceAllString(string(source), "${1}.Add(labSkew).UnixNano()"))
			}
		}
		replace(
			testenv.Fixture("../"+name+"/labskew.go"),
			fmt.Sprintf(
				"package %s\nimport (\"os\"; \"time\")\nvar labSkew = time.Duration(len(os.Getenv(%q))) * time.Second\n",
				filepath.Base(name),
				skewVariable,
			),
		)
	}
	encoded, _ := json.Marshal(map[string]any{"Replace": replacements})
	overlay = filepath.Join(folder, "overlay.json")
	return overlay, errors.Join(err, os.WriteFile(overlay, encoded, 0o644))
}

// site is a lab that belongs to a test.
type site struct {
	*lab.Lab
	t      *testing.T
	static string
}

func newSite(t *testing.T) site {
	t.Helper()
	if lacks := lab.Lacks(); lacks != "" {
		testenv.Missing(t, lacks)
	}
	static, err := staticBinary()
	testenv.Must(t, err)
	l, err := lab.New()
	testenv.Must(t, err)
	t.Cleanup(l.Close)
	return site{l, t, static}
}

// within is the same lab in a subtest.
func (s site) within(t *testing.T) site { return site{s.Lab, t, s.static} }

func (s site) host(name string, options lab.HostOptions) lab.Host {
	s.t.Helper()
	host, err := s.StartHost(name, options)
	testenv.Must(s.t, err)
	return host
}

// dockerHost starts Docker, and in front of it a host n41 that has no Podman.
func (s site) dockerHost() {
	s.t.Helper()
	testenv.Must(s.t, s.StartDocker())
	testenv.Must(s.t, os.MkdirAll(s.Path("bin"), 0o755))
	testenv.Must(s.t, os.WriteFile(s.Path("bin", "podman"), []byte("#!/bin/sh\nexit 127\n"), 0o755))
	s.host("n41", lab.HostOptions{SharesPIDs: true})
}

func (s site) container(name string, flags ...string) {
	s.t.Helper()
	testenv.Must(s.t, s.StartContainer(name, append(flags, "-v", s.static+":/bin/kernelight:ro")...))
}

func (s site) output(command *exec.Cmd) string {
	s.t.Helper()
	output, err := lab.Output(command)
	testenv.Must(s.t, err)
	return output
}

// busyEngine is a script that serves two ranks, with a client, until its input closes.
func busyEngine(program string, port int) string {
	return fmt.Sprintf(`%s serve --tp 2 --port %d & engine=$!
for i in $(seq 5000); do kill -0 $engine || break; busybox wget -qO /dev/null --post-data '{"prompt": "hi", "max_tokens": 4}' http://127.0.0.1:%[2]d/v1/completions 2>/dev/null; sleep 0.05; done &
read -r _; kill $engine`, program, port)
}

func (s site) startEngine(command *exec.Cmd) {
	s.t.Helper()
	input, err := command.StdinPipe()
	testenv.Must(s.t, err)
	engine := startCommand(s.t, command)
	s.t.Cleanup(func() { _ = input.Close() })
	engine.waitFor("engine ready")
}

func (s site) engineOn(host string) {
	s.t.Helper()
	port, err := lab.FreePort()
	testenv.Must(s.t, err)
	s.startEngine(s.SSH(host, busyEngine(s.static, port)))
}

func (s site) engineIn(container string) {
	s.t.Helper()
	s.startEngine(s.Docker("exec", "-i", container, "sh", "-c", busyEngine("kernelight", 8000)))
}

func (s site) command(args ...string) *exec.Cmd {
	if slices.Contains(args, "--ssh") {
		args = append(args, "--ssh-config", s.SSHConfig())
	}
	command := exec.Command(binary, args...)
	command.Env = append(
		os.Environ(),
		s.DockerVariable(),
		"PATH="+s.Path("bin")+":"+os.Getenv("PATH"),
		"SSH_ASKPASS=",
		"SSH_ASKPASS_REQUIRE=",
	)
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // away from the developer's terminal
	return command
}

func (s site) start(args ...string) *process {
	s.t.Helper()
	return startCommand(s.t, s.command(args...))
}

func (s site) attach(args ...string) (client *process, path string) {
	s.t.Helper()
	path = filepath.Join(s.t.TempDir(), "run.trace")
	return s.start(append([]string{"attach", "-o", path, "-d", "1h"}, args...)...), path
}

// record returns a trace with kernels of so many workers.
func (s site) record(workers int, args ...string) string {
	s.t.Helper()
	client, path := s.attach(args...)
	client.waitForKernels(path, workers).interrupt().exits(0)
	return path
}

func (p *process) waitForKernels(path string, workers int) *process {
	p.t.Helper()
	p.waitFor("Recording")
	eventually(p.t, "every worker has a step on disk", func() bool {
		reader, err := trace.Open(path)
		if err != nil {
			return false
		}
		seen := map[int32]bool{}
		for _, e := range testenv.Events(p.t, reader, trace.Query{Kinds: []trace.Kind{trace.Step}}) {
			seen[e.Worker] = true
		}
		return len(seen) >= workers
	})
	return p
}

type listed struct {
	Host, Container, Replica, Image, Obstacle string
	PID                                       int
	HostPID                                   int `json:"host_pid"`
	ContainerPID                              int `json:"container_pid"`
	Busy                                      bool
}

func (s site) ps(args ...string) []listed {
	s.t.Helper()
	var listing struct{ Workers []listed }
	s.start(append([]string{"ps", "--json"}, args...)...).exits(0).decode(&listing)
	return listing.Workers
}

// doctor returns the first place's checks, and the status that they call for.
func (s site) doctor(status int, args ...string) []collector.Check {
	s.t.Helper()
	var examination struct {
		OK     bool
		Places []struct{ Checks []collector.Check }
	}
	s.start(append([]string{"doctor", "--json"}, args...)...).exits(status).decode(&examination)
	if examination.OK != (status == 0) {
		s.t.Errorf("ok is %v with status %d", examination.OK, status)
	}
	return examination.Places[0].Checks
}

// stopsAt wants doctor to fail at a step, and returns its explanation.
func (s site) stopsAt(step string, phrases []string, args ...string) string {
	s.t.Helper()
	checks := s.doctor(1, args...)
	last := checks[len(checks)-1]
	text := last.Detail + ". " + last.Fix
	if last.Name != step || !last.Failed() ||
		slices.ContainsFunc(phrases, func(phrase string) bool { return !strings.Contains(text, phrase) }) {
		s.t.Errorf("%v: want a failure at %q that says %q; got %+v", args, step, phrases, checks)
	}
	return strings.TrimSpace(text)
}

// failsAt also wants attach to say the same.
func (s site) failsAt(step string, phrases []string, args ...string) {
	s.t.Helper()
	text := s.stopsAt(step, phrases, args...)
	client, path := s.attach(args...)
	client.exits(1, strings.ReplaceAll(text, "\n", `\n`))
	if len(namesIn(s.t, filepath.Dir(path))) > 0 {
		s.t.Errorf("%v left %v", args, namesIn(s.t, filepath.Dir(path)))
	}
}

// terminal is a user at a real one.
type terminal struct {
	*process
	keyboard *os.File
	screen   syncBuffer
	answered int
}

func (s site) atTerminal(args ...string) *terminal {
	s.t.Helper()
	keyboard, line, err := pty.Open()
	testenv.Must(s.t, err)
	s.t.Cleanup(func() { _, _ = keyboard.Close(), line.Close() })
	command := s.command(args...)
	command.Stdin, command.SysProcAttr.Setctty = line, true
	user := &terminal{keyboard: keyboard, process: startCommand(s.t, command)}
	go func() { _, _ = io.Copy(&user.screen, keyboard) }()
	return user
}

func (u *terminal) echoes() bool {
	settings, err := unix.IoctlGetTermios(int(u.keyboard.Fd()), unix.TCGETS)
	testenv.Must(u.t, err)
	return settings.Lflag&syscall.ECHO != 0
}

func (u *terminal) awaitQuestion(question string, secret bool) {
	u.t.Helper()
	eventually(u.t, "it asks "+question, func() bool {
		select {
		case <-u.exited:
			u.t.Fatalf("it ended without asking %q:\n%s\n%s", question, &u.screen, &u.stderr)
		default:
		}
		return strings.Contains(u.screen.String()[u.answered:], question) && u.echoes() != secret
	})
	u.answered = len(u.screen.String())
}

func (u *terminal) press(keys string) {
	u.t.Helper()
	_, err := u.keyboard.WriteString(keys)
	testenv.Must(u.t, err)
}

func (u *terminal) givePassword(question, password string) {
	u.t.Helper()
	u.awaitQuestion(question, true)
	u.press(password + "\n")
}
