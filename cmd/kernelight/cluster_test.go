//go:build cluster

package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/fixtures/lab"
	"github.com/kernelight/kernelight/fixtures/testenv"
)

// clusterSite has a host, login, with the clients of what fixtures/cluster/run has started.
func clusterSite(t *testing.T) site {
	t.Helper()
	if os.Getenv("KERNELIGHT_TEST_CLUSTER") == "" {
		t.Fatal("run this through `make test-cluster`")
	}
	s := newSite(t)
	kubectl, err := exec.LookPath("kubectl")
	testenv.Must(t, err)
	testenv.Must(t, os.Mkdir(s.Path("bin"), 0o755))
	testenv.Must(t, os.Symlink(kubectl, s.Path("bin", "kubectl")))
	var variables []string
	for _, name := range []string{"KUBECONFIG", "SLURM_CONF", "CONTAINERS_CONF"} {
		variables = append(variables, name+"="+os.Getenv(name))
	}
	s.host("login", lab.HostOptions{SharesPIDs: true, Variables: variables, Setup: "umount /run; mkdir -p /run/sshd"})
	return s
}

func (s site) podmanImage() {
	s.t.Helper()
	image, err := s.ImageFile()
	testenv.Must(s.t, err)
	s.output(exec.Command("podman", "import", "--change", `CMD ["/bin/sleep", "3600"]`, image, lab.Image))
}

func describeWorkers(t *testing.T, path string) string {
	t.Helper()
	var lines []string
	for _, w := range testenv.Open(t, path).Workers() {
		lines = append(lines, fmt.Sprintf("%s|%s|%s|%s|%s", w.Host, w.Replica, w.Container, w.Image, w.Rank))
	}
	if report := reportOf(t, path); len(report.Findings) > 0 {
		t.Errorf("findings: %+v", report.Findings)
	}
	return strings.Join(slices.Sorted(slices.Values(lines)), "\n")
}

func TestClusterPodman(t *testing.T) {
	s := clusterSite(t)
	s.podmanImage()
	s.output(
		exec.Command(
			"podman",
			"run",
			"-d",
			"--network",
			"none",
			"--name",
			"vllm",
			"-v",
			s.static+":/bin/kernelight:ro",
			lab.Image,
		),
	)
	t.Cleanup(func() { _ = exec.Command("podman", "rm", "-f", "-t", "0", "vllm").Run() })
	s.startEngine(exec.Command("podman", "exec", "-i", "vllm", "sh", "-c", busyEngine("kernelight", 8000)))

	checkBothRanks(t, s.record(2, "--container", "vllm", "--runtime", "podman"))
	// Docker's client is there too, with no daemon.
	if got := describeWorkers(
		t,
		s.record(2, "--ssh", "login", "--container", "vllm"),
	); got != "login||vllm|"+lab.Image+"|0\nlogin||vllm|"+lab.Image+"|1" {
		t.Error(got)
	}
	follower := s.ps("--container", "vllm")[1]
	if got := s.ps(
		"--container",
		"vllm",
		strconv.Itoa(follower.HostPID),
	); len(got) != 1 || got[0].PID != follower.PID ||
		follower.PID == follower.HostPID {
		t.Errorf("%+v, want %+v", got, follower)
	}
	s.failsAt("container", []string{"podman has none of that name", "vllm"}, "--ssh", "login", "--container", "$(x) y")
}

func TestClusterKubernetes(t *testing.T) {
	s := clusterSite(t)
	s.podmanImage()
	s.output(exec.Command("podman", "save", "-o", s.Path("oci.tar"), lab.Image))
	s.output(exec.Command("ctr", "--namespace", "k8s.io", "images", "import", s.Path("oci.tar")))
	const context = "lab's $(admin)"
	kubectl := func(args ...string) *exec.Cmd {
		return exec.Command("kubectl", append([]string{"--context", context, "--namespace", "serving"}, args...)...)
	}
	s.output(kubectl("create", "namespace", "serving"))
	t.Cleanup(func() { _ = kubectl("delete", "pods", "--all", "--grace-period=1", "--timeout=30s").Run() })
	type object = map[string]any
	addPod := func(name, node, app string) {
		container := func(name string) object {
			return object{
				"name":            name,
				"image":           lab.Image,
				"imagePullPolicy": "Never",
				"env":             []object{{"name": "HF_TOKEN", "value": "hunter2"}},
				"command": []string{
					"sh",
					"-c",
					"echo engine starting; exec sleep 3600",
				}, // so that it has a log
				"securityContext": object{
					"readOnlyRootFilesystem": true,
				},
				"volumeMounts": []object{{"name": "program", "mountPath": "/opt/kernelight"}},
			}
		}
		manifest, _ := json.Marshal(object{
			"apiVersion": "v1",
			"kind":       "Pod",
			"metadata": object{
				"name":        name,
				"labels":      object{"app": app},
				"annotations": object{"kubectl.kubernetes.io/default-container": "engine"},
			},
			"spec": object{
				"nodeName":    node,
				"hostNetwork": true,
				"containers":  []object{container("sidecar"), container("engine")},
				"volumes":     []object{{"name": "program", "hostPath": object{"path": s.static}}},
			},
		})
		s.output(kubectl("create", "-f", testenv.WriteFile(t, s.Folder, name+".json", manifest)))
	}
	for i, name := range []string{"vllm-0", "vllm-1"} {
		addPod(name, "localhost", "vllm")
		s.output(kubectl("wait", "--for=condition=Ready", "--timeout=2m", "pod/"+name))
		s.startEngine(kubectl("exec", "-i", name, "--", "sh", "-c", busyEngine("/opt/kernelight", 8000+i)))
	}
	in := func(args ...string) []string { return append(args, "--context", context, "--namespace", "serving") }

	var want []string
	for _, worker := range []string{"vllm-0|0", "vllm-0|1", "vllm-1|0", "vllm-1|1"} {
		pod, rank, _ := strings.Cut(worker, "|")
		want = append(want, fmt.Sprintf("localhost|%s|%[1]s/engine|%s|%s", pod, lab.Image, rank))
	}
	for _, where := range [][]string{in("--selector", "app in (vllm, sglang)"), in("--ssh", "login", "--pod", "vllm-[0-1]")} {
		path := s.record(4, where...)
		manifest, _ := os.ReadFile(path + "/manifest.json")
		if got := describeWorkers(
			t,
			path,
		); got != strings.Join(want, "\n") ||
			strings.Contains(string(manifest), "hunter2") {
			t.Errorf("%v:\n%s", where, got)
		}
	}
	checkBothRanks(t, s.record(2, in("--pod", "pod/vllm-1", "--container", "engine")...))

	folder := t.TempDir()
	testenv.Must(t, os.Rename(s.record(4, in("--selector", "app=vllm")...), folder+"/before.trace"))
	withContext := func(words []string) []string {
		if slices.Contains(words, "--namespace") {
			return append(words, "--context", context)
		}
		return words
	}
	s.walkThrough(
		"after-an-upgrade.md",
		folder,
		withContext,
		"vllm-1/engine",
		"4 workers",
		"step",
		"",
		"Collectives:",
		"in 2 logs",
		"2 workers",
		"2 workers",
		"step",
	)

	s.failsAt("worker", []string{"in another container"}, in("--pod", "vllm-0", "--container", "sidecar")...)
	s.failsAt(
		"container",
		[]string{`no container "-x $(y)"`, "sidecar, engine"},
		in("--pod", "vllm-0", "--container=-x $(y)")...)
	s.failsAt("container", []string{`no pod "vllm-9"`}, in("--pod", "vllm-9")...)
	s.failsAt(
		"container",
		[]string{"no live pod", "the context's namespace"},
		"--selector",
		"app=vllm",
		"--context",
		context,
	)
	s.failsAt("runtime", []string{"forbids", "pods/exec"}, "--selector", "app=vllm")
	s.failsAt("runtime", []string{`no context "nowhere"`}, "--selector", "app=vllm", "--context", "nowhere")
	crashing := kubectl(
		"run",
		"crashing",
		"--image",
		lab.Image,
		"--image-pull-policy=Never",
		`--overrides={"spec": {"nodeName": "localhost", "hostNetwork": true}}`,
		"--command",
		"--",
		"sh",
		"-c",
		`echo "$0"; exit 1`,
		outOfMemory,
	)
	s.output(crashing)
	s.output(
		kubectl("wait", "--for=jsonpath={.status.containerStatuses[0].restartCount}=1", "--timeout=2m", "pod/crashing"),
	)
	s.start(in("diagnose", "--json", "--ssh", "login", "--pod", "crashing")...).exits(0).blames("gpu-oom")
	addPod("vllm-2", "", "vllm")
	client, path := s.attach(in("--pod", "vllm-0,vllm-2,vllm-9")...)
	client.waitForKernels(path, 2).interrupt().exits(0, "vllm-2: the pod is Pending", "vllm-9: there is no pod")

	client, path = s.attach(in("--pod", "vllm-0")...)
	testenv.Must(t, client.waitForKernels(path, 2).Process.Kill())
	eventually(t, "the agent in the pod exits", func() bool { return !anyProcessMentions("agent\x00--sent") })
}

func TestClusterSlurm(t *testing.T) {
	s := clusterSite(t)
	submit := func(nodes, firstPort int) string {
		engine := strings.Replace(busyEngine(s.static, 1), "read -r _", "sleep 600", 1)
		engine = strings.NewReplacer("--port 1", "--port $port", "127.0.0.1:1", "127.0.0.1:$port").Replace(engine)
		script := testenv.WriteFile(
			t,
			s.Folder,
			fmt.Sprint("job", firstPort),
			fmt.Appendf(nil, "port=$((%d + SLURM_NODEID))\n%s", firstPort, engine),
		)
		batch := exec.Command(
			"sbatch",
			"--parsable",
			"--nodes",
			strconv.Itoa(nodes),
			"--output",
			script+".log",
			"--wrap",
			"srun --unbuffered sh "+script,
		)
		batch.Env = append(os.Environ(), "HOME="+s.Path("home", "root"))
		job := s.output(batch)
		t.Cleanup(func() { _ = exec.Command("scancel", job).Run() })
		eventually(t, "the job's engines are ready", func() bool {
			log, _ := os.ReadFile(script + ".log")
			return strings.Count(string(log), "engine ready") == nodes
		})
		return job
	}
	job, neighbour := submit(2, 8100), submit(1, 8200)
	t.Setenv("XDG_CACHE_HOME", s.Path("home", "root"))

	for _, hops := range [][]string{nil, {"--ssh", "login"}} {
		if got := describeWorkers(
			t,
			s.record(4, append(hops, "--slurm-job", job)...),
		); got != "gpu01|gpu01|||0\ngpu01|gpu01|||1\ngpu02|gpu02|||0\ngpu02|gpu02|||1" {
			t.Errorf("%v:\n%s", hops, got)
		}
	}
	checkBothRanks(t, s.record(2, "--slurm-job", neighbour))
	s.doctor(0, "--ssh", "login", "--slurm-job", job)
	s.failsAt("job", []string{"no job 999"}, "--slurm-job", "999")
	s.failsAt("node", []string{"only the job's owner"}, "--ssh", "guest@login", "--slurm-job", neighbour)
	held := s.output(exec.Command("sbatch", "--parsable", "--hold", "--output", "/dev/null", "--wrap", "true"))
	s.failsAt("job", []string{"is PENDING"}, "--slurm-job", held)

	client, path := s.attach("--ssh", "login", "--slurm-job", job)
	testenv.Must(t, client.waitForKernels(path, 4).Process.Kill())
	eventually(t, "our steps end", func() bool {
		return !strings.Contains(s.output(exec.Command("squeue", "--steps", "--format=%j")), "kernelight")
	})
	if state := s.output(exec.Command("squeue", "--noheader", "--format=%T", "--jobs", job)); state != "RUNNING" {
		t.Errorf("the job is %s", state)
	}
}
