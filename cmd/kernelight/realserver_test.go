//go:build integration && engines

package main

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kernelight/kernelight/fixtures/reportjson"
	"github.com/kernelight/kernelight/fixtures/testenv"
)

const (
	// GPT-2 serves for tensor parallelism, since SmolLM2's nine heads do not divide by two.
	gpt2    = "openai-community/gpt2"
	smolLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"

	userKey, adminKey = "a-key-for-users", "a-key-for-admins"
)

// realServer is a vLLM or SGLang on the CPU, or the router before one.
type realServer struct {
	*process
	engine, url, log string
}

// installedEngines returns the directory in which .ci/tools has installed vLLM, SGLang and their models.
func installedEngines(t *testing.T) string {
	t.Helper()
	directory := os.Getenv("KERNELIGHT_TEST_ENGINES")
	if directory == "" {
		testenv.SkipWithout(t, `vLLM and SGLang, which eval "$(.ci/tools)" installs`)
	}
	return directory
}

// freePort returns an unused port on loopback, as text for a command line.
func freePort(t *testing.T) string {
	t.Helper()
	return strconv.Itoa(unusedPort(t))
}

// startRealServer launches a command under `kernelight run`, and returns when it is healthy.
func startRealServer(t *testing.T, engine string, variables []string, arguments ...string) realServer {
	t.Helper()
	port := freePort(t)
	s := realServer{engine: engine, url: "http://127.0.0.1:" + port, log: filepath.Join(t.TempDir(), "server.log")}
	redirected := []string{"-c", `exec "$@" >"$0" 2>&1`, s.log, binary, "run", "--"}
	address := []string{"--host", "127.0.0.1", "--port", port}
	command := exec.Command("sh", slices.Concat(redirected, arguments, address)...)
	command.Env = slices.Concat(os.Environ(), variables, []string{
		"HF_HOME=" + filepath.Join(installedEngines(t), "huggingface"),
		"HF_HUB_OFFLINE=1",
		"OMP_NUM_THREADS=1",
		"GLOO_SOCKET_IFNAME=lo",
	})
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	s.process = startCommand(t, command)
	t.Cleanup(func() {
		_ = syscall.Kill(-s.Process.Pid, syscall.SIGKILL) // Its workers are in its process group.
		if t.Failed() {
			log, _ := os.ReadFile(s.log)
			t.Logf("the end of %s's log:\n%s", engine, log[max(len(log)-6000, 0):])
		}
	})
	s.awaitHealth()
	return s
}

// awaitHealth waits until the server is ready, and fails the test if it exits first.
func (s realServer) awaitHealth() {
	s.t.Helper()
	const startTime = 10 * time.Minute // Python first compiles some thousand modules.
	for deadline := time.Now().Add(startTime); time.Now().Before(deadline); {
		select {
		case <-s.exited:
			s.t.Fatalf("%s exited as it started", s.engine)
		case <-time.After(time.Second):
		}
		if s.isHealthy() {
			return
		}
	}
	s.t.Fatalf("%s has not started", s.engine)
}

// isHealthy reports whether the server is ready for requests.
func (s realServer) isHealthy() bool {
	if s.engine == "sglang-router" {
		return s.answers("/v1/models") // Its /health answers before it has a worker.
	}
	return s.answers("/health")
}

// answers reports whether a GET of the route gives 200.
func (s realServer) answers(route string) bool {
	ctx, cancel := context.WithTimeout(s.t.Context(), time.Minute)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, s.url+route, nil)
	testenv.Must(s.t, err)
	response, err := oneShotClient.Do(request)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode == http.StatusOK
}

// startVLLM starts vLLM on the CPU, with the profiler's flags that docs/engine-url.md recommends.
func startVLLM(t *testing.T, model string, flags ...string) realServer {
	t.Helper()
	variables := []string{
		"VLLM_TARGET_DEVICE=cpu", "VLLM_HOST_IP=127.0.0.1", "VLLM_NO_USAGE_STATS=1", "VLLM_CPU_OMP_THREADS_BIND=nobind",
		"VLLM_CPU_SIM_MULTI_NUMA=0", // Merely being set, this lets data-parallel ranks share a NUMA node.
	}
	return startRealServer(t, "vllm", variables, append([]string{
		filepath.Join(installedEngines(t), "vllm/bin/vllm"), "serve", model,
		"--api-key", userKey,
		"--dtype", "float32",
		"--kv-cache-memory-bytes", "1G",
		"--max-model-len", "1024",
		"--chat-template", testenv.Fixture("engines/chat.jinja"),
		"--profiler-config.profiler=torch",
		"--profiler-config.torch_profiler_dir=" + t.TempDir(),
		"--profiler-config.ignore_frontend=true",
		"--profiler-config.torch_profiler_with_stack=false",
		"--profiler-config.torch_profiler_dump_cuda_time_total=false",
	}, flags...)...)
}

// startSGLang starts SGLang on the CPU, with its metrics on.
func startSGLang(t *testing.T, model string, flags ...string) realServer {
	t.Helper()
	variables := []string{"SGLANG_USE_CPU_ENGINE=1", "SGLANG_HOST_IP=127.0.0.1", "SGLANG_CPU_OMP_THREADS_BIND=0|1"}
	return startRealServer(t, "sglang", variables, append([]string{
		filepath.Join(installedEngines(t), "sglang/bin/sglang"), "serve",
		"--model-path", model,
		"--admin-api-key", adminKey,
		"--device", "cpu",
		"--attention-backend", "torch_native",
		"--disable-overlap-schedule",
		"--enable-metrics",
		"--dtype", "float32",
		"--max-total-tokens", "8192",
		"--chat-template", testenv.Fixture("engines/chat.jinja"),
	}, flags...)...)
}

// startRouter starts sglang-router in front of one server.
func startRouter(t *testing.T, worker realServer) realServer {
	t.Helper()
	python := filepath.Join(installedEngines(t), "sglang/bin/python")
	return startRealServer(t, "sglang-router", nil, python, "-m", "sglang_router.launch_router",
		"--worker-urls", worker.url, "--prometheus-host", "127.0.0.1", "--prometheus-port", freePort(t))
}

// withKeys puts the servers' keys in a command's environment.
func withKeys(command *exec.Cmd) *exec.Cmd {
	command.Env = append(command.Environ(), "KERNELIGHT_API_KEY="+userKey, "KERNELIGHT_ADMIN_API_KEY="+adminKey)
	return command
}

// startWithKeys starts kernelight with the servers' keys.
func startWithKeys(t *testing.T, args ...string) *process {
	t.Helper()
	return startCommand(t, withKeys(exec.Command(binary, args...)))
}

// bench loads the server with short requests.
func (s realServer) bench(t *testing.T, flags ...string) *process {
	t.Helper()
	args := []string{"bench", s.url, "--input-tokens", "32", "--output-tokens", "16", "--fail-on", "error"}
	return startWithKeys(t, append(args, flags...)...)
}

// startLoad returns once requests are under way, and ends them with the test.
func (s realServer) startLoad(t *testing.T) {
	t.Helper()
	client := s.bench(t, "-c", "2", "-d", "4m")
	client.waitForStderr("under way")
}

// startLongAnswer begins a request to GPT-2 that runs for some 900 steps, or until the test ends.
func (s realServer) startLongAnswer(t *testing.T) {
	t.Helper()
	body := fmt.Sprintf(`{"model": %q, "prompt": "Hello", "max_tokens": 900, "ignore_eos": true, "stream": true}`, gpt2)
	url := s.url + "/v1/completions"
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url, strings.NewReader(body))
	testenv.Must(t, err)
	request.Header = http.Header{"Content-Type": {"application/json"}, "Authorization": {"Bearer " + userKey}}
	response, err := oneShotClient.Do(request)
	testenv.Must(t, err)
	t.Cleanup(func() { _ = response.Body.Close() })
	if response.StatusCode != http.StatusOK {
		t.Fatalf("the long request got %s, want 200", response.Status)
	}
}

// record returns the trace of a load and the profile that bench took meanwhile.
func (s realServer) record(t *testing.T, flags ...string) (path string, report reportjson.Report) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "run.trace")
	s.bench(t, append([]string{"--attach", "--engine-url", s.url, "-o", path}, flags...)...).wantExit(0)
	return path, analyzeTrace(t, path)
}

// realWorker is what the tests read of a worker in `ps --json`.
type realWorker struct {
	PID       int
	Engine    string
	Ranks     map[string]int
	Attach    []string
	EngineURL string `json:"engine_url"`
	Versions  map[string]string
}

// workers returns the server's two workers, as ps lists them.
func (s realServer) workers(t *testing.T) []realWorker {
	t.Helper()
	var listing struct{ Workers []realWorker }
	start(t, "ps", "--json", s.pid()).wantExit(0).decodeStdout(&listing)
	if len(listing.Workers) != 2 {
		t.Fatalf("ps lists %+v, want two workers", listing.Workers)
	}
	return listing.Workers
}

// pin moves all threads of a process to some cores.
func pin(t *testing.T, pid int, cores string) {
	t.Helper()
	startCommand(t, exec.Command("taskset", "--all-tasks", "--pid", "--cpu-list", cores, fmt.Sprint(pid))).wantExit(0)
}
