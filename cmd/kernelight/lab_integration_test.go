//go:build integration

package main

import (
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/fixtures/lab"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

// These variables take effect only in the tests' build of kernelight. See internal/testhook.
const (
	// clockSkewVariable sets an agent's clock ahead by a duration.
	clockSkewVariable = "LAB_CLOCK_SKEW"
	// silenceLimitVariable sets how long a client or an agent waits before it gives the other up.
	silenceLimitVariable = "LAB_SILENCE_LIMIT"
	// waitForSecondClockReading makes a client wait for that reading after an interrupt, however busy the machine is.
	waitForSecondClockReading = "LAB_RECHECK_LIMIT=1m"
)

// prepareStaticBinary returns a kernelight that needs no C library, and so runs in any container. It is in the
// directory where the client looks for such an agent. It is built only if the binary under test is not static itself.
var prepareStaticBinary = sync.OnceValues(func() (string, error) {
	path := filepath.Join(filepath.Dir(binary), "linux_"+runtime.GOARCH, "kernelight")
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return "", err
	}
	program, err := elf.Open(binary)
	if err != nil {
		return "", err
	}
	defer program.Close()
	if program.Section(".interp") == nil {
		return path, os.Link(binary, path)
	}
	build := testenv.GoCommand("build", "-race=false", linkerFlags, "-o", path, ".")
	build.Env = append(build.Env, "CGO_ENABLED=0")
	_, err = lab.Output(build)
	return path, err
})

// testLab is a lab of sshd and Docker servers, with helpers that fail the test on any error.
type testLab struct {
	*lab.Lab
	t *testing.T
	// staticBinary is the path of a kernelight that runs on the lab's hosts and in its containers.
	staticBinary string
}

// newTestLab returns an empty lab that is closed when the test ends.
func newTestLab(t *testing.T) testLab {
	t.Helper()
	if lacks := lab.Lacks(); lacks != "" {
		testenv.SkipWithout(t, lacks)
	}
	static, err := prepareStaticBinary()
	testenv.Must(t, err)
	l, err := lab.New()
	testenv.Must(t, err)
	t.Cleanup(l.Close)
	return testLab{l, t, static}
}

// forSubtest returns the same lab, with failures going to a subtest.
func (s testLab) forSubtest(t *testing.T) testLab { return testLab{s.Lab, t, s.staticBinary} }

// run runs a subtest in the same lab.
func (s testLab) run(name string, test func(*testing.T, testLab)) {
	s.t.Run(name, func(t *testing.T) { test(t, s.forSubtest(t)) })
}

// runParallel runs a subtest in the same lab, at the same time as its other parallel subtests.
func (s testLab) runParallel(name string, test func(*testing.T, testLab)) {
	s.run(name, func(t *testing.T, s testLab) {
		t.Parallel()
		test(t, s)
	})
}

// startHost starts an sshd that --ssh reaches by the name.
func (s testLab) startHost(name string, options lab.HostOptions) lab.Host {
	s.t.Helper()
	host, err := s.StartHost(name, options)
	testenv.Must(s.t, err)
	return host
}

// startDockerHost starts Docker, and in front of it a host n41 that has no Podman.
func (s testLab) startDockerHost() {
	s.t.Helper()
	testenv.Must(s.t, s.StartDocker())
	testenv.Must(s.t, os.MkdirAll(s.Path("bin"), 0o755))
	testenv.Must(s.t, os.WriteFile(s.Path("bin", "podman"), []byte("#!/bin/sh\nexit 127\n"), 0o755))
	s.startHost("n41", lab.HostOptions{SharesPIDs: true})
}

// startContainer starts an idle container that has kernelight on its PATH. The flags are for `docker run`.
func (s testLab) startContainer(name string, flags ...string) {
	s.t.Helper()
	testenv.Must(s.t, s.StartContainer(name, append(slices.Clip(flags), "-v", s.staticBinary+":/bin/kernelight:ro")...))
}

// startRelay starts a port that --ssh reaches by the name, and on which serve handles each connection.
func (s testLab) startRelay(name string, serve lab.Handler) *lab.Relay {
	s.t.Helper()
	relay, err := s.StartRelay(serve)
	testenv.Must(s.t, err)
	testenv.Must(s.t, s.Alias(name, relay.Port))
	return relay
}

// mustRun runs a command, and returns its output.
func (s testLab) mustRun(command *exec.Cmd) string {
	s.t.Helper()
	output, err := lab.Output(command)
	testenv.Must(s.t, err)
	return output
}

// busyEngineScript returns a script that serves two ranks and keeps sending them requests, until its input closes.
func busyEngineScript(program string, port int) string {
	return fmt.Sprintf(`%s serve --tp 2 --port %d & engine=$!
for i in $(seq 5000); do
	kill -0 $engine || break
	busybox wget -qO /dev/null --post-data '{"prompt": "hi", "max_tokens": 4}' \
		http://127.0.0.1:%[2]d/v1/completions 2>/dev/null
	sleep 0.1
done &
read -r _; kill $engine`, program, port)
}

// startEngine starts a command that serves until its input closes, and waits until it is ready.
func (s testLab) startEngine(command *exec.Cmd) {
	s.t.Helper()
	input, err := command.StdinPipe()
	testenv.Must(s.t, err)
	engine := startCommand(s.t, command)
	s.t.Cleanup(func() { _ = input.Close() })
	engine.waitForStderr("engine ready")
}

// startEngineOn starts a busy engine of two ranks on a host.
func (s testLab) startEngineOn(host string) {
	s.t.Helper()
	s.startEngine(s.SSH(host, busyEngineScript(s.staticBinary, unusedPort(s.t))))
}

// startEngineIn starts a busy engine of two ranks in a container.
func (s testLab) startEngineIn(container string) {
	s.t.Helper()
	s.startEngine(s.Docker("exec", "-i", container, "sh", "-c", busyEngineScript("kernelight", 8000)))
}

// command returns a kernelight command that uses the lab's ssh configuration and Docker daemon, and has no terminal.
func (s testLab) command(args ...string) *exec.Cmd {
	if slices.Contains(args, "--ssh") {
		args = append(slices.Clip(args), "--ssh-config", s.SSHConfig())
	}
	command := exec.Command(binary, args...)
	path := "PATH=" + s.Path("bin") + ":" + os.Getenv("PATH")
	command.Env = append(os.Environ(), s.DockerVariable(), path, "SSH_ASKPASS=", "SSH_ASKPASS_REQUIRE=")
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // This takes it away from the developer's terminal.
	return command
}

// start starts kernelight in the lab.
func (s testLab) start(args ...string) *process {
	s.t.Helper()
	return startCommand(s.t, s.command(args...))
}

// startAttach starts a capture that lasts until it is interrupted, and returns it with the path of its trace.
func (s testLab) startAttach(args ...string) (client *process, path string) {
	s.t.Helper()
	return s.attachWithVariables(nil, args...)
}

// attachWithVariables is startAttach with more variables in the client's environment.
func (s testLab) attachWithVariables(variables []string, args ...string) (client *process, path string) {
	s.t.Helper()
	path = filepath.Join(s.t.TempDir(), "run.trace")
	command := s.command(append([]string{"attach", "-o", path, "-d", "1h"}, args...)...)
	command.Env = append(command.Env, variables...)
	return startCommand(s.t, command), path
}

// record returns the path of a finished trace in which so many workers have run a step.
func (s testLab) record(workers int, args ...string) string {
	s.t.Helper()
	client, path := s.startAttach(args...)
	client.waitForSteps(path, workers).interrupt().wantExit(0)
	return path
}

// waitForSteps waits until a capture's trace on disk has a step of so many workers.
func (p *process) waitForSteps(path string, workers int) *process {
	p.t.Helper()
	p.waitForStderr("Recording")
	waitUntil(p.t, "every worker has a step on disk", func() bool {
		time.Sleep(100 * time.Millisecond) // The trace changes only once a second, and reading it is costly.
		reader, err := trace.Open(path)
		if err != nil {
			return false
		}
		defer reader.Close()
		seen := map[int32]bool{}
		for _, event := range testenv.Events(p.t, reader, trace.Query{Kinds: []trace.Kind{trace.Step}}) {
			seen[event.Worker] = true
		}
		return len(seen) >= workers
	})
	return p
}

// psWorker is what the tests read of a worker in `ps --json`.
type psWorker struct {
	Host, Container, Replica, Image, Obstacle string
	PID                                       int
	HostPID                                   int `json:"host_pid"`
	ContainerPID                              int `json:"container_pid"`
	Busy                                      bool
}

// listWorkers runs ps with the arguments.
func (s testLab) listWorkers(args ...string) []psWorker {
	s.t.Helper()
	var listing struct{ Workers []psWorker }
	s.start(append([]string{"ps", "--json"}, args...)...).wantExit(0).decodeStdout(&listing)
	return listing.Workers
}

// doctor runs doctor, wants the exit status, and returns the first target's checks.
func (s testLab) doctor(status int, args ...string) []collector.Check {
	s.t.Helper()
	var report struct {
		OK     bool
		Places []struct{ Checks []collector.Check }
	}
	s.start(append([]string{"doctor", "--json"}, args...)...).wantExit(status).decodeStdout(&report)
	if want := status == 0; report.OK != want {
		s.t.Errorf("with the exit status %d: got ok = %v, want %v", status, report.OK, want)
	}
	return report.Places[0].Checks
}

// wantDoctorFailure wants doctor to fail at a step, with each phrase in its cause or fix. It returns that text.
func (s testLab) wantDoctorFailure(step string, phrases []string, args ...string) string {
	s.t.Helper()
	checks := s.doctor(1, args...)
	last := checks[len(checks)-1]
	if last.Name != step || !last.Failed() {
		s.t.Errorf("%v: got the checks %+v, want a failure at %q", args, checks, step)
	}
	text := strings.TrimSpace(last.Detail + ". " + last.Fix)
	wantPhrases(s.t, fmt.Sprint("doctor's explanation for ", args), text, phrases...)
	return text
}

// wantDoctorAndAttachFailure also wants attach to fail with doctor's words, and to leave no file behind.
func (s testLab) wantDoctorAndAttachFailure(step string, phrases []string, args ...string) {
	s.t.Helper()
	text := s.wantDoctorFailure(step, phrases, args...)
	client, path := s.startAttach(args...)
	client.wantExit(1, strings.ReplaceAll(text, "\n", `\n`))
	if left := listDirectory(s.t, filepath.Dir(path)); len(left) > 0 {
		s.t.Errorf("%v left %v, want nothing", args, left)
	}
}

// anyProcessMentions reports whether the text is in the command line of any process.
func anyProcessMentions(text string) bool { return len(procFilesWith("cmdline", text)) > 0 }

// procFilesWith returns the paths of the files /proc/PID/NAME that hold the text.
func procFilesWith(name, text string) []string {
	paths, _ := filepath.Glob("/proc/[0-9]*/" + name)
	return slices.DeleteFunc(paths, func(path string) bool {
		content, _ := os.ReadFile(path) // The process may have exited.
		return !strings.Contains(string(content), text)
	})
}
