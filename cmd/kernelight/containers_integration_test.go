//go:build integration

package main

import (
	"fmt"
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

// TestContainers runs its subtests one after another, on two containers with an engine in each.
// Some of them look at every process on the host, or want no ssh of the lab to be left.
func TestContainers(t *testing.T) {
	t.Parallel()
	s := newTestLab(t)
	s.startDockerHost()
	for _, name := range []string{"prefill", "decode"} {
		s.startContainer(name)
		s.startEngineIn(name)
	}
	s.run(
		"from this machine",
		func(t *testing.T, s testLab) { checkBothRanks(t, s.record(2, "--container", "decode")) },
	)
	s.run("several on a host are kept apart", func(t *testing.T, s testLab) {
		path := s.record(4, "--ssh", "n41", "--container", "prefill", "--container", "decode")
		wantWorkerLabels(t, path, "n41/decode rank 0, n41/decode rank 1, n41/prefill rank 0, n41/prefill rank 1")
	})
	s.run("pids from either side", testPIDsFromEitherSide)
	s.run("a pid that several containers have", testAmbiguousContainerPID)
	s.run("a user on the host is told how to reach it", testUserOnTheHost)
	s.run("one that shares another's pids records only its own", func(_ *testing.T, s testLab) {
		s.startContainer("sidecar", "--pid", "container:decode", "--cap-add", "SYS_ADMIN", "--cap-add", "SYS_PTRACE")
		s.wantDoctorAndAttachFailure("worker", []string{"in another container"}, "--container", "sidecar")
	})
	s.run("the log of one that has stopped", func(_ *testing.T, s testLab) { s.readsTheLogOfAStoppedContainer() })
	s.run(
		"watch goes back to one that restarts",
		func(_ *testing.T, s testLab) { s.watchesAContainerThroughItsRestart() },
	)
	s.run("failures", testContainerFailures)
	s.run("a failed target does not take a shared connection with it", func(t *testing.T, s testLab) {
		s.startHost("shared", lab.HostOptions{SharesPIDs: true})
		testenv.Must(t, s.Configure("shared", "ControlMaster auto", "ControlPath "+s.Path("master")))
		path := s.record(2, "--ssh", "shared", "--container", "absent", "--container", "decode")
		checkBothRanks(t, path, "host-not-recorded")
		waitUntil(t, "no ssh is left", func() bool { return !anyProcessMentions(s.SSHConfig()) })
	})
	s.run("names are never run as commands", testNamesAreNotRun)
	s.run("sudo asks once, and the password goes nowhere else", testSudoPassword)
}

func testPIDsFromEitherSide(t *testing.T, s testLab) {
	inside := s.listWorkers("--ssh", "n41", "--container", "decode")
	follower := inside[1]
	command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", follower.HostPID))
	if !strings.Contains(string(command), "--follower-rank") {
		t.Fatalf("the host pid of %+v runs %q, want the second rank", follower, command)
	}
	if follower.PID != follower.ContainerPID {
		t.Fatalf("got %+v, want its pid to be the container's", follower)
	}
	innerPID, hostPID := strconv.Itoa(follower.PID), strconv.Itoa(follower.HostPID)
	forms := [][]string{{innerPID, "--container", "decode"}, {hostPID, "--container", "decode"}, {hostPID}}
	for _, args := range forms {
		got := s.listWorkers(append(args, "--ssh", "n41")...)
		if len(got) != 1 || got[0].HostPID != follower.HostPID || got[0].ContainerPID != follower.PID {
			t.Errorf("ps %v: got %+v, want only %+v", args, got, follower)
		}
	}
	checkBothRanks(t, s.record(2, "--ssh", "n41", strconv.Itoa(inside[0].HostPID)))
	otherPID := strconv.Itoa(s.listWorkers("--container", "prefill")[1].HostPID)
	if got := s.listWorkers("--container", "prefill", "--container", "decode", otherPID, hostPID); len(got) != 2 {
		t.Errorf("with a pid from each container: got %+v, want two workers", got)
	}
}

// pidUnusedOnTheHost returns a pid that no process on this machine has or will get. Once Linux's pids have
// passed 300, they never start again below that.
func pidUnusedOnTheHost() int {
	pid := 299
	for syscall.Kill(pid, 0) == nil {
		pid--
	}
	return pid
}

func testAmbiguousContainerPID(t *testing.T, s testLab) {
	pid := strconv.Itoa(pidUnusedOnTheHost()) // A worker that had it on the host would be chosen first.
	startWorkerAsPID := func(name string) {
		const script = `until [ $(exec sh -c 'echo $$') -ge $(($0 - 1)) ]; do :; done
			kernelight serve & read -r _; kill $!`
		s.startContainer(name)
		s.startEngine(s.Docker("exec", "-i", name, "sh", "-c", script, pid))
	}
	startWorkerAsPID("first")
	hostPID := s.listWorkers("--container", "first")[0].HostPID
	if got := s.listWorkers("--ssh", "n41", pid); len(got) != 1 || got[0].PID != hostPID {
		t.Errorf("by its pid in the container: got %+v, want the host's pid %d", got, hostPID)
	}
	startWorkerAsPID("second")
	client := s.start("ps", "--ssh", "n41", pid)
	client.wantExit(1, "several containers have a process "+pid, strconv.Itoa(hostPID)+" in ")
}

func testUserOnTheHost(t *testing.T, s testLab) {
	hostPID := strconv.Itoa(s.listWorkers("--container", "decode")[0].HostPID)
	id := s.mustRun(s.Docker("inspect", "--format", "{{.Id}}", "decode"))[:12]
	s.start("ps", "--ssh", "guest@n41", hostPID).wantExit(1, "pass --container "+id+", or --sudo")
	workers := s.listWorkers("--ssh", "guest@n41")
	needsSudo := func(w psWorker) bool { return w.Container == id && strings.Contains(w.Obstacle, "--sudo") }
	if !slices.ContainsFunc(workers, needsSudo) {
		t.Errorf("got %+v, want a worker in %s that needs --sudo", workers, id)
	}
}

func testContainerFailures(_ *testing.T, s testLab) {
	wantFailure := func(step, where string, phrases ...string) {
		s.t.Helper()
		s.wantDoctorAndAttachFailure(step, phrases, strings.Fields(where)...)
	}
	wantFailure("runtime", "--ssh ops@n41 --container decode",
		`container "decode": docker says permission denied on its socket. `+
			"SSH works, as ops. Add ops to the docker group on n41, or pass --sudo.")
	wantFailure("sudo", "--ssh ops@n41 --container decode --sudo", "no terminal")
	wantFailure("container", "--ssh n41 --container sglang", "has none of that name", "prefill")

	s.startContainer("paused")
	s.mustRun(s.Docker("pause", "paused"))
	wantFailure("container", "--ssh n41 --container paused", "is paused")

	s.startContainer("bare")
	wantFailure("worker", "--ssh n41 --container bare", "no workers found", "sees no GPU")
	s.mustRun(s.Docker("exec", "bare", "rm", "/bin/sh"))
	wantFailure("container", "--ssh n41 --container bare", "has no sh")

	s.startHost("nodaemon", lab.HostOptions{Variables: []string{"DOCKER_HOST=unix://" + s.Path("absent.sock")}})
	wantFailure("runtime", "--ssh nodaemon --container decode", "daemon does not answer")
}

func testNamesAreNotRun(t *testing.T, s testLab) {
	canary := s.Path("canary")
	touch := "touch " + canary
	names := []string{"$(" + touch + ")", "a'; " + touch + "; '", "`" + touch + "`", "a\n" + touch}
	for _, name := range append(names, `a b"\`, "--help", "-H=x") {
		want := fmt.Sprintf("container %q: docker has none", name)
		s.start("ps", "--container="+name).wantExit(1, want)
		s.start("ps", "--container="+name, "--ssh", "n41").wantExit(1, want)
		s.start("ps", "--ssh="+name+"!").wantExit(2, "is not a host name")
	}
	s.start("ps", "--ssh=-oProxyCommand=x").wantExit(2, "is not a host name")
	if _, err := os.Stat(canary); err == nil {
		t.Error("a name was run as a command")
	}
}

func testSudoPassword(t *testing.T, s testLab) {
	user, path := s.attachAtTerminal("--ssh", "ops@n41", "--container", "prefill", "--container", "decode", "--sudo")
	user.givePassword("[sudo] password for ops on n41: ", "a typo")
	user.givePassword("[sudo] password for ops on n41: ", lab.Password)
	user.waitForSteps(path, 4)
	wantPasswordInNoProcess(t)
	user.press("\x03")
	user.wantExit(0)
	manifest, err := os.ReadFile(filepath.Join(path, "manifest.json"))
	testenv.Must(t, err)
	written := user.screen.String() + user.stderr.String() + user.stdout.String() + string(manifest)
	if strings.Contains(written, passwordFragment) {
		t.Errorf("the password is in:\n%s", written)
	}
	if got := strings.Count(written, "[sudo]"); got != 2 {
		t.Errorf("sudo asked %d times, want twice:\n%s", got, written)
	}
	guest := s.startAtTerminal("ps", "--ssh", "guest@n41", "--sudo")
	guest.givePassword("[sudo] password for guest", lab.Password)
	guest.wantExit(1, "sudo does not allow guest")
}

// TestDockerTargets shares one Docker daemon among parallel subtests, each of which has containers of its own.
func TestDockerTargets(t *testing.T) {
	t.Parallel()
	s := newTestLab(t)
	s.startDockerHost()
	s.runParallel("the probe through a jump host", testProbeThroughAJumpHost)
	s.runParallel("ssh that lands inside a container", testSSHIntoAContainer)
	s.runParallel("other vendors' cards lead to the engine's profiler", testOtherVendorsCards)
	s.runParallel("the agent finds a directory", testAgentDirectories)
	s.runParallel("the agent has no directory", testAgentWithNoDirectory)
	s.runParallel("the agent runs from memory", testAgentFromMemory)
	s.runParallel("the agent must suit the target", testUnsuitableAgents)
}

func testProbeThroughAJumpHost(t *testing.T, s testLab) {
	build := standinBuild(t, 1, "")
	toolkit := standin.Toolkits()[1]
	s.startHost("jump", lab.HostOptions{})
	s.startHost("n42", lab.HostOptions{SharesPIDs: true})
	testenv.Must(t, s.Configure("n42", "ProxyJump jump", "RemoteCommand tmux attach"))
	mounts := []string{"-v", string(build) + ":" + string(build), "-v", toolkit + ":" + toolkit}
	s.startContainer("sglang", append(mounts, lab.WithLibraries...)...)
	var ranks []gpuWorker
	for rank := range 2 {
		command := exec.Command("docker", "exec", "-i", "-e", fmt.Sprint("RANK=", rank), "-e", "WORLD_SIZE=2", "sglang",
			"env", "CUDA_INJECTION64_PATH="+build.Probe(), build.Worker())
		worker := startGPUWorker(t, command, s.DockerVariable())
		worker.do("init", "nvtx")
		ranks = append(ranks, worker)
	}
	where := []string{"--ssh", "n42", "--container", "sglang"}

	var passed []string
	for _, check := range s.doctor(0, where...) {
		if check.Status != "ok" {
			t.Errorf("got the check %+v, want it to be ok", check)
		}
		passed = append(passed, check.Name)
	}
	const wantSteps = "name,TCP,host key,login,runtime,container,agent,worker,probe,driver,CUPTI,permissions"
	if got := strings.Join(passed, ","); got != wantSteps {
		t.Errorf("got the steps %s, want %s", got, wantSteps)
	}
	if got := ranks[0].do("state"); got != "untouched" {
		t.Errorf("after doctor the worker is %q, want untouched", got)
	}

	client, path := s.attachWithVariables([]string{waitForSecondClockReading}, where...)
	client.waitForStderr("Recording 2 worker")
	ranks[0].do("step 300")
	ranks[1].do("step 500")
	client.interrupt().wantExit(0)
	want := strings.ReplaceAll(foldedStacksOfSteps(300), "worker 0", "rank 0") +
		strings.ReplaceAll(foldedStacksOfSteps(500), "worker 0", "rank 1")
	if got := foldedStacksOf(t, path); got != want {
		t.Errorf("got the stacks\n%s\nwant\n%s", got, want)
	}
	report := analyzeCompleteness(t, path)
	if len(report.Findings) > 0 {
		t.Errorf("got the findings %+v, want none", report.Findings)
	}
	if got := report.Ranks[1].MemcpyBytes; got != 500*4096 {
		t.Errorf("rank 1 copied %d bytes, want %d", got, 500*4096)
	}
	for _, worker := range testenv.Open(t, path).Workers() {
		if got, want := worker.Host+" "+worker.Container+" "+worker.Image, "n42 sglang "+lab.Image; got != want {
			t.Errorf("host, container and image: got %s, want %s", got, want)
		}
		if !strings.HasPrefix(worker.ImageID, "sha256:") {
			t.Errorf("got the image id %q, want a SHA-256", worker.ImageID)
		}
		wantMeasuredClock(t, worker, 0, time.Minute)
	}
	if strings.Contains(client.stderr.String(), "Sending") {
		t.Errorf("the agent was sent again after doctor had sent it:\n%s", &client.stderr)
	}
	ranks[0].waitUntilFinalized(1)
}

func testSSHIntoAContainer(t *testing.T, s testLab) {
	mounts := []string{"-v", "/usr/sbin/sshd:/usr/sbin/sshd:ro", "-v", s.Path() + ":/lab:ro"}
	s.startContainer("with-sshd", append(mounts, lab.WithLibraries...)...)
	s.startEngineIn("with-sshd")
	port := strconv.Itoa(s.startRelay("box", s.IntoContainer("with-sshd", 22)).Port)
	s.wantDoctorAndAttachFailure("TCP",
		[]string{"no sshd behind it", "If port " + port + " is mapped into a container"}, "--ssh", "box")

	const startSSHD = `mkdir /run/sshd /root/.ssh; cp /lab/key.pub /root/.ssh/authorized_keys
		grep ^sshd /lab/etc/passwd >>/etc/passwd; grep ^root /lab/etc/shadow >/etc/shadow
		/usr/sbin/sshd -f /dev/null -h /lab/host_key -o ListenAddress=127.0.0.1`
	s.mustRun(s.Docker("exec", "with-sshd", "sh", "-ec", startSSHD))
	checkBothRanks(t, s.record(2, "--ssh", "box"))
	login := s.doctor(0, "--ssh", "box")[3]
	wantPhrases(t, "the login check", login.Detail, "lands inside a container; port "+port+" is mapped to its 22")
	s.wantDoctorAndAttachFailure("runtime", []string{"SSH already lands inside a container", "Leave out --container"},
		"--ssh", "box", "--container", "with-sshd")
	s.wantDoctorAndAttachFailure("login", []string{"as ops", "the container's, not the host's"}, "--ssh", "ops@box")
}
