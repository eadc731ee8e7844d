package main

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/fixtures/lab"
	"github.com/kernelight/kernelight/fixtures/standin"
	"github.com/kernelight/kernelight/fixtures/testenv"
)

func TestTheProbeThroughAJumpHostAndDockerGivesThePlantedFigures(t *testing.T) {
	build, s := standins(t, 1, ""), newSite(t)
	s.dockerHost()
	s.host("jump", lab.HostOptions{})
	testenv.Must(t, s.Configure("n41", "ProxyJump jump", "RemoteCommand tmux attach"))
	s.container(
		"sglang",
		append(
			[]string{
				"-v",
				string(build) + ":" + string(build),
				"-v",
				standin.Toolkits()[1] + ":" + standin.Toolkits()[1],
			},
			lab.WithLibraries...)...)
	var ranks []gpuWorker
	for rank := range 2 {
		w := startGPUWorker(
			t,
			exec.Command("docker", "exec", "-i", "-e", fmt.Sprint("RANK=", rank), "-e", "WORLD_SIZE=2", "sglang",
				"env", "CUDA_INJECTION64_PATH="+build.Probe(), build.Worker()),
			s.DockerVariable(),
		)
		w.do("init", "nvtx")
		ranks = append(ranks, w)
	}
	where := []string{"--ssh", "n41", "--container", "sglang"}

	var steps []string
	for _, check := range s.doctor(0, where...) {
		steps = append(steps, check.Name+":"+check.Status)
	}
	if got := strings.Join(
		steps,
		" ",
	); got != "name:ok TCP:ok host key:ok login:ok runtime:ok container:ok agent:ok worker:ok probe:ok driver:ok CUPTI:ok permissions:ok" {
		t.Error(got)
	}
	if ranks[0].do("state") != "untouched" {
		t.Error("doctor loaded CUPTI")
	}

	client, path := s.attach(where...)
	client.waitFor("Recording 2 worker")
	ranks[0].do("step 300")
	ranks[1].do("step 500")
	client.interrupt().exits(0)
	want := strings.ReplaceAll(
		plantedStacks(300),
		"worker 0",
		"rank 0",
	) + strings.ReplaceAll(
		plantedStacks(500),
		"worker 0",
		"rank 1",
	)
	if got, report := foldedOf(
		t,
		path,
	), reportOf(
		t,
		path,
	); got != want || len(report.Findings) > 0 ||
		report.Ranks[1].MemcpyBytes != 500*4096 {
		t.Errorf("%s%+v", got, report)
	}
	for _, w := range testenv.Open(t, path).Workers() {
		if w.Host != "n41" || w.Container != "sglang" || w.Image != lab.Image ||
			!strings.HasPrefix(w.ImageID, "sha256:") ||
			w.Clock.OffsetNS != 0 ||
			w.Clock.After == nil {
			t.Errorf("worker = %+v, clock %+v", w, w.Clock)
		}
	}
	if strings.Contains(client.stderr.String(), "Sending") {
		t.Errorf("the agent was not cached:\n%s", &client.stderr)
	}
	ranks[0].goesDormant(1)
}

func TestContainers(t *testing.T) {
	s := newSite(t)
	s.dockerHost()
	for _, name := range []string{"prefill", "decode"} {
		s.container(name)
		s.engineIn(name)
	}

	t.Run("from this machine", func(t *testing.T) {
		checkBothRanks(t, s.within(t).record(2, "--container", "decode"))
	})
	t.Run("several on a host are kept apart", func(t *testing.T) {
		var labels []string
		for _, rank := range reportOf(t, s.within(t).record(4, "--ssh", "n41", "--container", "prefill", "--container", "decode")).Ranks {
			labels = append(labels, rank.Label)
		}
		if got := strings.Join(
			labels,
			", ",
		); got != "n41/decode rank 0, n41/decode rank 1, n41/prefill rank 0, n41/prefill rank 1" {
			t.Error(got)
		}
	})
	t.Run("pids from either side", func(t *testing.T) {
		s := s.within(t)
		inside := s.ps("--ssh", "n41", "--container", "decode")
		follower := inside[1]
		if command, _ := os.ReadFile(
			fmt.Sprintf("/proc/%d/cmdline", follower.HostPID),
		); !strings.Contains(string(command), "--follower-rank") ||
			follower.PID != follower.ContainerPID {
			t.Fatalf("listed %+v", inside)
		}
		for _, args := range [][]string{
			{strconv.Itoa(follower.PID), "--container", "decode"}, {strconv.Itoa(follower.HostPID), "--container", "decode"}, {strconv.Itoa(follower.HostPID)},
		} {
			if got := s.ps(
				append(args, "--ssh", "n41")...); len(got) != 1 || got[0].HostPID != follower.HostPID ||
				got[0].ContainerPID != follower.PID {
				t.Errorf("%v: %+v", args, got)
			}
		}
		checkBothRanks(t, s.record(2, "--ssh", "n41", strconv.Itoa(inside[0].HostPID)))
		other := strconv.Itoa(s.ps("--container", "prefill")[1].HostPID)
		if got := s.ps(
			"--container",
			"prefill",
			"--container",
			"decode",
			other,
			strconv.Itoa(follower.HostPID),
		); len(
			got,
		) != 2 {
			t.Errorf("a pid from each: %+v", got)
		}

		// This pid is one container's alone, and then two's.
		asPID3001 := func(name string) {
			s.container(name)
			s.startEngine(
				s.Docker(
					"exec",
					"-i",
					name,
					"sh",
					"-c",
					`until [ $(exec sh -c 'echo $$') -ge 3000 ]; do :; done; kernelight serve & read -r _; kill $!`,
				),
			)
		}
		asPID3001("first")
		onHost := s.ps("--container", "first")[0].HostPID
		if got := s.ps("--ssh", "n41", "3001"); len(got) != 1 || got[0].PID != onHost {
			t.Errorf("by its pid inside: %+v, want %d", got, onHost)
		}
		asPID3001("second")
		s.start(
			"ps",
			"--ssh",
			"n41",
			"3001",
		).exits(
			1,
			"several containers have a process 3001",
			strconv.Itoa(onHost)+" in ",
		)
	})
	t.Run("a user on the host is told the way in", func(t *testing.T) {
		s := s.within(t)
		decode := s.ps("--container", "decode")[0]
		id := s.output(s.Docker("inspect", "--format", "{{.Id}}", "decode"))[:12]
		s.start("ps", "--ssh", "guest@n41", strconv.Itoa(decode.HostPID)).exits(1, "pass --container "+id+", or --sudo")
		if !slices.ContainsFunc(
			s.ps("--ssh", "guest@n41"),
			func(w listed) bool { return w.Container == id && strings.Contains(w.Obstacle, "--sudo") },
		) {
			t.Error("ps hides the container")
		}
	})
	t.Run("one that shares another's pids records only its own", func(t *testing.T) {
		s := s.within(t)
		s.container("sidecar", "--pid", "container:decode", "--cap-add", "SYS_ADMIN", "--cap-add", "SYS_PTRACE")
		s.failsAt("worker", []string{"in another container"}, "--container", "sidecar")
	})
	t.Run("the log of one that has stopped", func(t *testing.T) { s.within(t).readsTheLogOfAStoppedContainer() })
	t.Run(
		"watch goes back to one that restarts",
		func(t *testing.T) { s.within(t).watchesAContainerThroughItsRestart() },
	)
	t.Run("failures", func(t *testing.T) {
		s := s.within(t)
		s.failsAt(
			"runtime",
			[]string{
				`container "decode": docker says permission denied on its socket. SSH works, as ops. Add ops to the docker group on n41, or pass --sudo.`,
			},
			"--ssh",
			"ops@n41",
			"--container",
			"decode",
		)
		s.failsAt("sudo", []string{"no terminal"}, "--ssh", "ops@n41", "--container", "decode", "--sudo")
		s.failsAt("container", []string{"has none of that name", "prefill"}, "--ssh", "n41", "--container", "sglang")
		s.container("paused")
		s.output(s.Docker("pause", "paused"))
		s.failsAt("container", []string{"is paused"}, "--ssh", "n41", "--container", "paused")
		s.container("bare")
		s.failsAt("worker", []string{"no workers found", "sees no GPU"}, "--ssh", "n41", "--container", "bare")
		s.output(s.Docker("exec", "bare", "rm", "/bin/sh"))
		s.failsAt("container", []string{"has no sh"}, "--ssh", "n41", "--container", "bare")
		s.host("nodaemon", lab.HostOptions{Variables: []string{"DOCKER_HOST=unix://" + s.Path("absent.sock")}})
		s.failsAt("runtime", []string{"daemon does not answer"}, "--ssh", "nodaemon", "--container", "decode")
	})
	t.Run("a failed place does not take a shared connection with it", func(t *testing.T) {
		s := s.within(t)
		s.host("shared", lab.HostOptions{SharesPIDs: true})
		testenv.Must(t, s.Configure("shared", "ControlMaster auto", "ControlPath "+s.Path("master")))
		path := s.record(2, "--ssh", "shared", "--container", "absent", "--container", "decode")
		checkBothRanks(t, path, "host-not-recorded")
		eventually(t, "no ssh is left", func() bool { return !anyProcessMentions(s.SSHConfig()) })
	})
	t.Run("names stay data", func(t *testing.T) {
		s := s.within(t)
		canary := s.Path("canary")
		for _, name := range []string{"$(touch " + canary + ")", "a'; touch " + canary + "; '", "`touch " + canary + "`", "a b\"\\", "a\ntouch " + canary, "--help", "-H=x"} {
			for _, hops := range [][]string{{"--ssh", "n41"}, nil} {
				s.start(
					append([]string{"ps", "--container=" + name}, hops...)...).exits(
					1,
					fmt.Sprintf("container %q: docker has none", name),
				)
			}
			s.start("ps", "--ssh="+name+"!").exits(2, "is not a host name")
		}
		s.start("ps", "--ssh=-oProxyCommand=x").exits(2, "is not a host name")
		if _, err := os.Stat(canary); err == nil {
			t.Error("a name was run")
		}
	})
	t.Run("sudo asks once, and the password goes nowhere else", func(t *testing.T) {
		s := s.within(t)
		path := filepath.Join(t.TempDir(), "run.trace")
		user := s.atTerminal(
			"attach",
			"--ssh",
			"ops@n41",
			"--container",
			"prefill",
			"--container",
			"decode",
			"--sudo",
			"-d",
			"1h",
			"-o",
			path,
		)
		user.givePassword("[sudo] password for ops on n41: ", "a slip")
		user.givePassword("[sudo] password for ops on n41: ", lab.Password)
		user.waitForKernels(path, 4)
		checkNoProcessShows(t, "horse")
		user.press("\x03")
		user.exits(0)
		manifest, _ := os.ReadFile(filepath.Join(path, "manifest.json"))
		if all := user.screen.String() + user.stderr.String() + user.stdout.String() + string(
			manifest,
		); strings.Contains(all, "horse") ||
			strings.Count(all, "[sudo]") != 2 {
			t.Error(all)
		}
		guest := s.atTerminal("ps", "--ssh", "guest@n41", "--sudo")
		guest.givePassword("[sudo] password for guest", lab.Password)
		guest.exits(1, "sudo does not allow guest")
	})
}

func checkNoProcessShows(t *testing.T, secret string) {
	t.Helper()
	lines, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	variables, _ := filepath.Glob("/proc/[0-9]*/environ")
	for _, path := range append(lines, variables...) {
		if text, _ := os.ReadFile(path); strings.Contains(string(text), `"`+secret) {
			t.Errorf("%s holds the password: %q", path, text)
		}
	}
}

func TestSSHThatLandsInsideAContainer(t *testing.T) {
	s := newSite(t)
	testenv.Must(t, s.StartDocker())
	s.container(
		"sglang",
		append(
			[]string{"-v", "/usr/sbin/sshd:/usr/sbin/sshd:ro", "-v", s.Folder + ":/lab:ro"},
			lab.WithLibraries...)...)
	s.engineIn("sglang")
	mapped, err := s.StartRelay(s.IntoContainer("sglang", 22))
	testenv.Must(t, err)
	testenv.Must(t, s.Alias("box", mapped.Port))
	port := strconv.Itoa(mapped.Port)
	s.failsAt("TCP", []string{"no sshd behind it", "If port " + port + " is mapped into a container"}, "--ssh", "box")

	s.output(
		s.Docker("exec", "sglang", "sh", "-ec", `mkdir /run/sshd /root/.ssh; cp /lab/key.pub /root/.ssh/authorized_keys
		grep ^sshd /lab/etc/passwd >>/etc/passwd; grep ^root /lab/etc/shadow >/etc/shadow
		/usr/sbin/sshd -f /dev/null -h /lab/host_key -o ListenAddress=127.0.0.1`),
	)
	checkBothRanks(t, s.record(2, "--ssh", "box"))
	if login := s.doctor(0, "--ssh", "box")[3]; !strings.Contains(
		login.Detail,
		"lands inside a container; port "+port+" is mapped to its 22",
	) {
		t.Errorf("%+v", login)
	}
	s.failsAt(
		"runtime",
		[]string{"SSH already lands inside a container", "Leave out --container"},
		"--ssh",
		"box",
		"--container",
		"sglang",
	)
	s.failsAt("login", []string{"as ops", "the container's, not the host's"}, "--ssh", "ops@box")
}

func TestTheAgentFindsAPlaceToRun(t *testing.T) {
	s := newSite(t)
	testenv.Must(t, s.StartDocker())
	kept := func(s site, container string, flags ...string) string {
		s.t.Helper()
		checks := s.doctor(1, append(flags, "--container", container)...)
		if len(checks) != 4 || checks[3].Name != "worker" {
			s.t.Fatalf("%+v", checks)
		}
		return checks[2].Detail
	}
	locked := []string{"--read-only", "--tmpfs", "/tmp:noexec,mode=1777"}
	// BusyBox's own shell runs its built-in tools, whatever is on the PATH.
	withDash := append([]string{"-v", "/usr/bin/dash:/usr/bin/sh:ro"}, lab.WithLibraries...)
	for name, c := range map[string]struct {
		flags       []string
		setup, want string
	}{
		"plain":           {want: "/root/.cache/kernelight-agent-0"},
		"read-only":       {flags: locked, want: "/dev/kernelight-agent-0"},
		"no-home":         {flags: []string{"--user", "1234"}, want: "/tmp/kernelight-agent-1234"},
		"full":            {flags: []string{"--tmpfs", "/root:exec,size=1m"}, want: "/tmp/kernelight-agent-0"},
		"squatted":        {setup: "mkdir -p /root/.cache; mkdir -m 777 /root/.cache/kernelight-agent-0; mkdir -m 700 /tmp/kernelight-agent-0; chown 7 /tmp/kernelight-agent-0; ln -s /root /dev/shm/kernelight-agent-0", want: "/run/kernelight-agent-0"},
		"almost-no-tools": {flags: withDash, setup: "cd /bin; rm tar gzip sha256sum uname id find", want: "/root/.cache/kernelight-agent-0"},
	} {
		t.Run(name, func(t *testing.T) {
			s := s.within(t)
			s.container(name, c.flags...)
			s.output(s.Docker("exec", name, "sh", "-ec", c.setup))
			if first, second := kept(
				s,
				name,
			), kept(
				s,
				name,
			); !strings.Contains(first, "sent to "+c.want+";") ||
				!strings.Contains(second, "cached in "+c.want+";") {
				t.Errorf("first %s, then %s", first, second)
			}
			if modes := s.output(
				s.Docker("exec", name, "sh", "-c", "stat -c %a "+c.want+" "+c.want+"/*; ls -A "+c.want+" | wc -l"),
			); modes != "700\n700\n1" {
				t.Errorf("modes and count: %s", modes)
			}
		})
	}
	t.Run("a changed agent is never run", func(t *testing.T) {
		s := s.within(t)
		s.output(s.Docker("exec", "plain", "sh", "-c", `printf '#!/bin/sh\ntouch /ran\n' >$(ls /root/.cache/*/*)`))
		if detail := kept(
			s,
			"plain",
		); !strings.Contains(detail, "sent to") ||
			s.Docker("exec", "plain", "test", "-e", "/ran").Run() == nil {
			t.Error(detail)
		}
	})
	t.Run("nowhere", func(t *testing.T) {
		s := s.within(t)
		s.container("nowhere", append(locked, "--user", "1234", "--tmpfs", "/odd place's:exec,mode=1777")...)
		s.failsAt(
			"agent",
			[]string{"/tmp is mounted noexec", "/run is not writable", "--agent-dir"},
			"--container",
			"nowhere",
		)
		if detail := kept(
			s,
			"nowhere",
			"--agent-dir",
			"/odd place's",
		); !strings.Contains(
			detail,
			"/odd place's/kernelight-agent-1234",
		) {
			t.Error(detail)
		}
	})
	t.Run("from memory", func(t *testing.T) {
		s := s.within(t)
		prefix := s.output(exec.Command(testenv.Python(t, "ctypes"), "-c", "import sys; print(sys.base_prefix)"))
		s.container(
			"python",
			slices.Concat(
				locked,
				lab.WithLibraries,
				[]string{
					"--user",
					"1234",
					"-v",
					prefix + ":/python:ro",
					"-e",
					"PATH=/bin:/python/bin",
					"-e",
					"LD_LIBRARY_PATH=/python/lib",
				},
			)...)
		s.engineIn("python")
		if detail := s.doctor(0, "--container", "python")[2].Detail; !strings.Contains(detail, "from memory") {
			t.Error(detail)
		}
		checkBothRanks(t, s.record(2, "--container", "python"))
	})
	t.Run("a build that needs a C library points to the release", func(t *testing.T) {
		command := s.command("ps", "--container", "no-home")
		command.Path = filepath.Join(t.TempDir(), "kernelight")
		s.output(exec.Command("cp", binary, command.Path)) // away from the static one; with a C compiler, Go links libc
		startCommand(t, command).exits(1, "needs a C library", "release archive")
	})
	t.Run("the agent goes by the far side's processor", func(t *testing.T) {
		s := s.within(t)
		for processor, want := range map[string]string{"aarch64": "needs the agent for linux/arm64", "riscv64": `"riscv64"`} {
			uname := testenv.WriteFile(t, t.TempDir(), "uname", []byte("#!/bin/sh\necho Linux "+processor+"\n"))
			testenv.Must(t, os.Chmod(uname, fs.ModePerm))
			s.container(processor, append(withDash, "-v", uname+":/usr/bin/uname")...)
			s.failsAt("agent", []string{want}, "--container", processor)
		}
	})
}
