//go:build integration && cluster

package main

// These tests reach workers through real Podman, Kubernetes and Slurm. `make test-cluster` starts those and runs them.

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/fixtures/lab"
	"github.com/kernelight/kernelight/fixtures/testenv"
)

// newClusterLab returns a lab with one host, "login", whose kubectl, Slurm and Podman clients reach the servers
// that fixtures/cluster/run has started.
func newClusterLab(t *testing.T) testLab {
	t.Helper()
	if os.Getenv("KERNELIGHT_TEST_CLUSTER") == "" {
		t.Fatal("run this through `make test-cluster`")
	}
	s := newTestLab(t)
	testenv.Must(t, os.Mkdir(s.Path("bin"), 0o755))
	testenv.Must(t, os.Symlink(testenv.Program(t, "kubectl"), s.Path("bin", "kubectl")))
	var variables []string
	for _, name := range []string{"KUBECONFIG", "SLURM_CONF", "CONTAINERS_CONF"} {
		variables = append(variables, name+"="+os.Getenv(name))
	}
	s.startHost(
		"login",
		lab.HostOptions{SharesPIDs: true, Variables: variables, Setup: "umount /run; mkdir -p /run/sshd"},
	)
	return s
}

// importPodmanImage gives Podman the lab's container image.
func importPodmanImage(s testLab) {
	s.t.Helper()
	image, err := s.ImageFile()
	testenv.Must(s.t, err)
	s.mustRun(exec.Command("podman", "import", "--change", `CMD ["/bin/sleep", "3600"]`, image, lab.Image))
}

// wantCompleteTraceOf checks that a trace lacks nothing, and has exactly the given workers.
// Each worker is written as host|replica|container|image|rank, and the list is sorted.
func wantCompleteTraceOf(t *testing.T, path string, want ...string) {
	t.Helper()
	var got []string
	for _, w := range testenv.Open(t, path).Workers() {
		got = append(got, fmt.Sprintf("%s|%s|%s|%s|%s", w.Host, w.Replica, w.Container, w.Image, w.Rank))
	}
	slices.Sort(got)
	if !slices.Equal(got, want) {
		t.Errorf("the trace has the workers %q, want %q", got, want)
	}
	if findings := analyzeCompleteness(t, path).Findings; len(findings) > 0 {
		t.Errorf("the trace has the findings %+v, want none", findings)
	}
}

func TestClusterPodman(t *testing.T) {
	s := newClusterLab(t)
	importPodmanImage(s)
	volume := s.staticBinary + ":/bin/kernelight:ro"
	s.mustRun(exec.Command("podman", "run", "-d", "--network", "none", "--name", "vllm", "-v", volume, lab.Image))
	t.Cleanup(func() { _ = exec.Command("podman", "rm", "-f", "-t", "0", "vllm").Run() })
	s.startEngine(exec.Command("podman", "exec", "-i", "vllm", "sh", "-c", busyEngineScript("kernelight", 8000)))

	checkBothRanks(t, s.record(2, "--container", "vllm", "--runtime", "podman"))
	// The login host has Docker's client too, with no daemon, so the runtime must be detected.
	path := s.record(2, "--ssh", "login", "--container", "vllm")
	wantCompleteTraceOf(t, path, "login||vllm|"+lab.Image+"|0", "login||vllm|"+lab.Image+"|1")

	rank1 := s.listWorkers("--container", "vllm")[1]
	if rank1.PID == rank1.HostPID {
		t.Errorf("rank 1 has the pid %d both in the container and on the host, want two different ones", rank1.PID)
	}
	byHostPID := s.listWorkers("--container", "vllm", strconv.Itoa(rank1.HostPID))
	if len(byHostPID) != 1 || byHostPID[0].PID != rank1.PID {
		t.Errorf("its pid on the host selects %+v, want only %+v", byHostPID, rank1)
	}
	s.wantDoctorAndAttachFailure("container", []string{"podman has none of that name", "vllm"}, "--ssh", "login",
		"--container", "$(x) y")
}

// adminContext is the kubectl context that may do anything. Its name would break a command line that is not quoted.
const adminContext = "lab's $(admin)"

// inServingNamespace adds the flags that select the tests' context and namespace.
func inServingNamespace(args ...string) []string {
	return append(args, "--context", adminContext, "--namespace", "serving")
}

// kubectl returns a kubectl command for the tests' context and namespace.
func kubectl(args ...string) *exec.Cmd {
	return exec.Command("kubectl", append(inServingNamespace(), args...)...)
}

// podSecret is the value of a token in every pod's environment. No trace may hold it.
const podSecret = "hunter2"

// createPod creates a pod with the label app=vllm and two idle containers, "sidecar" and "engine".
// The cluster has no scheduler, so a pod with no node stays pending.
func createPod(s testLab, name, node string) {
	s.t.Helper()
	type object = map[string]any
	container := func(name string) object {
		return object{
			"name":            name,
			"image":           lab.Image,
			"imagePullPolicy": "Never",
			"env":             []object{{"name": "HF_TOKEN", "value": podSecret}},
			"command":         []string{"sh", "-c", "echo engine starting; exec sleep 3600"}, // so that it has a log
			"securityContext": object{"readOnlyRootFilesystem": true},
			"volumeMounts":    []object{{"name": "program", "mountPath": "/opt/kernelight"}},
		}
	}
	manifest, err := json.Marshal(object{
		"apiVersion": "v1",
		"kind":       "Pod",
		"metadata": object{
			"name":        name,
			"labels":      object{"app": "vllm"},
			"annotations": object{"kubectl.kubernetes.io/default-container": "engine"},
		},
		"spec": object{
			"nodeName":    node,
			"hostNetwork": true,
			"containers":  []object{container("sidecar"), container("engine")},
			"volumes":     []object{{"name": "program", "hostPath": object{"path": s.staticBinary}}},
		},
	})
	testenv.Must(s.t, err)
	s.mustRun(kubectl("create", "-f", testenv.WriteFile(s.t, s.t.TempDir(), name+".json", manifest)))
}

func TestClusterKubernetes(t *testing.T) {
	s := newClusterLab(t)
	importPodmanImage(s)
	s.mustRun(exec.Command("podman", "save", "-o", s.Path("oci.tar"), lab.Image))
	s.mustRun(exec.Command("ctr", "--namespace", "k8s.io", "images", "import", s.Path("oci.tar")))
	s.mustRun(kubectl("create", "namespace", "serving"))
	t.Cleanup(func() { _ = kubectl("delete", "pods", "--all", "--grace-period=1", "--timeout=30s").Run() })
	for i, name := range []string{"vllm-0", "vllm-1"} {
		createPod(s, name, "localhost")
		s.mustRun(kubectl("wait", "--for=condition=Ready", "--timeout=2m", "pod/"+name))
		s.startEngine(kubectl("exec", "-i", name, "--", "sh", "-c", busyEngineScript("/opt/kernelight", 8000+i)))
	}

	checkPodsAreRecorded(t, s)
	checkUpgradeHowTo(t, s)
	checkKubernetesErrors(s)
	checkCrashedPodIsDiagnosed(s)

	createPod(s, "vllm-2", "")
	client, path := s.startAttach(inServingNamespace("--pod", "vllm-0,vllm-2,vllm-9")...)
	client.waitForSteps(path, 2).interrupt().wantExit(0, "vllm-2: the pod is Pending", "vllm-9: there is no pod")

	client, path = s.startAttach(inServingNamespace("--pod", "vllm-0")...)
	client.waitForSteps(path, 2)
	agentIsRunning := func() bool { return anyProcessMentions("agent\x00--sent") }
	if !agentIsRunning() {
		t.Fatal("no process looks like the agent in the pod")
	}
	testenv.Must(t, client.Process.Kill())
	waitUntil(t, "the agent in the pod exits", func() bool { return !agentIsRunning() })
}

// checkPodsAreRecorded records the two pods by label, by name through SSH, and by container.
func checkPodsAreRecorded(t *testing.T, s testLab) {
	var want []string
	for _, pod := range []string{"vllm-0", "vllm-1"} {
		for rank := range 2 {
			want = append(want, fmt.Sprintf("localhost|%s|%[1]s/engine|%s|%d", pod, lab.Image, rank))
		}
	}
	for _, targets := range [][]string{
		{"--selector", "app in (vllm, sglang)"},
		{"--ssh", "login", "--pod", "vllm-[0-1]"},
	} {
		path := s.record(4, inServingNamespace(targets...)...)
		wantCompleteTraceOf(t, path, want...)
		manifest, err := os.ReadFile(filepath.Join(path, "manifest.json"))
		testenv.Must(t, err)
		if strings.Contains(string(manifest), podSecret) {
			t.Errorf("%v: the trace's manifest holds the pod's secret", targets)
		}
	}
	checkBothRanks(t, s.record(2, inServingNamespace("--pod", "pod/vllm-1", "--container", "engine")...))
}

// checkUpgradeHowTo runs the commands in docs/howto/after-an-upgrade.md.
func checkUpgradeHowTo(t *testing.T, s testLab) {
	before := s.record(4, inServingNamespace("--selector", "app=vllm")...)
	addContext := func(args []string) []string {
		if slices.Contains(args, "--namespace") {
			return append(args, "--context", adminContext)
		}
		return args
	}
	runHowTo(t, s, "after-an-upgrade", map[string]string{"BEFORE_TRACE": before}, addContext)
}

// checkKubernetesErrors checks that doctor and attach explain a wrong container, pod, namespace or context.
func checkKubernetesErrors(s testLab) {
	s.wantDoctorAndAttachFailure("worker", []string{"in another container"},
		inServingNamespace("--pod", "vllm-0", "--container", "sidecar")...)
	s.wantDoctorAndAttachFailure("container", []string{`no container "-x $(y)"`, "sidecar, engine"},
		inServingNamespace("--pod", "vllm-0", "--container=-x $(y)")...)
	s.wantDoctorAndAttachFailure("container", []string{`no pod "vllm-9"`}, inServingNamespace("--pod", "vllm-9")...)
	s.wantDoctorAndAttachFailure("container", []string{"no live pod", "the context's namespace"},
		"--selector", "app=vllm", "--context", adminContext)
	s.wantDoctorAndAttachFailure("runtime", []string{"forbids", "pods/exec"}, "--selector", "app=vllm")
	s.wantDoctorAndAttachFailure("runtime", []string{`no context "nowhere"`}, "--selector", "app=vllm", "--context",
		"nowhere")
}

// checkCrashedPodIsDiagnosed checks that diagnose finds the cause in the log of a pod that keeps restarting.
func checkCrashedPodIsDiagnosed(s testLab) {
	s.mustRun(kubectl("run", "crashing", "--image", lab.Image, "--image-pull-policy=Never",
		`--overrides={"spec": {"nodeName": "localhost", "hostNetwork": true}}`,
		"--command", "--", "sh", "-c", `echo "$0"; exit 1`, outOfMemory))
	const restartedOnce = "--for=jsonpath={.status.containerStatuses[0].restartCount}=1"
	s.mustRun(kubectl("wait", restartedOnce, "--timeout=2m", "pod/crashing"))
	diagnose := s.start(inServingNamespace("diagnose", "--json", "--ssh", "login", "--pod", "crashing")...)
	diagnose.wantExit(0).wantRootCause("gpu-oom")
}

// submitSlurmJob starts a loaded engine on each of some nodes, waits until all are ready, and returns the job's id.
// The nodes share one network, so their engines listen on firstPort and the ports after it.
func submitSlurmJob(s testLab, nodes, firstPort int) string {
	t := s.t
	t.Helper()
	// A batch job has no input to wait on, and each node has a port of its own.
	forBatch := strings.NewReplacer(
		"read -r _", "sleep 600", "--port 1", "--port $port", "127.0.0.1:1", "127.0.0.1:$port")
	text := fmt.Appendf(nil, "port=$((%d + SLURM_NODEID))\n%s", firstPort,
		forBatch.Replace(busyEngineScript(s.staticBinary, 1)))
	script := testenv.WriteFile(t, s.Path(), fmt.Sprint("job", firstPort), text)
	logPath := script + ".log"
	batch := exec.Command("sbatch",
		"--parsable", "--nodes", strconv.Itoa(nodes), "--output", logPath, "--wrap", "srun --unbuffered sh "+script)
	batch.Env = append(os.Environ(), "HOME="+s.Path("home", "root"))
	job := s.mustRun(batch)
	t.Cleanup(func() { _ = exec.Command("scancel", job).Run() })
	waitUntil(t, "the job's engines are ready", func() bool {
		log, _ := os.ReadFile(logPath) // It does not exist until the job starts.
		return strings.Count(string(log), "engine ready") == nodes
	})
	return job
}

func TestClusterSlurm(t *testing.T) {
	s := newClusterLab(t)
	job := submitSlurmJob(s, 2, 8100)
	otherJob := submitSlurmJob(s, 1, 8200)
	t.Setenv("XDG_CACHE_HOME", s.Path("home", "root"))

	for _, hops := range [][]string{nil, {"--ssh", "login"}} {
		path := s.record(4, append(hops, "--slurm-job", job)...)
		wantCompleteTraceOf(t, path, "gpu01|gpu01|||0", "gpu01|gpu01|||1", "gpu02|gpu02|||0", "gpu02|gpu02|||1")
	}
	checkBothRanks(t, s.record(2, "--slurm-job", otherJob))
	s.doctor(0, "--ssh", "login", "--slurm-job", job)
	s.wantDoctorAndAttachFailure("job", []string{"no job 999"}, "--slurm-job", "999")
	s.wantDoctorAndAttachFailure("node", []string{"only the job's owner"}, "--ssh", "guest@login", "--slurm-job",
		otherJob)
	heldJob := s.mustRun(exec.Command("sbatch", "--parsable", "--hold", "--output", "/dev/null", "--wrap", "true"))
	s.wantDoctorAndAttachFailure("job", []string{"is PENDING"}, "--slurm-job", heldJob)

	// Killing the client must end the job steps that it started, and leave the job running.
	client, path := s.startAttach("--ssh", "login", "--slurm-job", job)
	client.waitForSteps(path, 4)
	hasOurSteps := func() bool {
		return strings.Contains(s.mustRun(exec.Command("squeue", "--steps", "--format=%j")), "kernelight")
	}
	if !hasOurSteps() {
		t.Fatal("squeue lists no job step named kernelight")
	}
	testenv.Must(t, client.Process.Kill())
	waitUntil(t, "our job steps end", func() bool { return !hasOurSteps() })
	if state := s.mustRun(exec.Command("squeue", "--noheader", "--format=%T", "--jobs", job)); state != "RUNNING" {
		t.Errorf("the job is %s, want RUNNING", state)
	}
}
