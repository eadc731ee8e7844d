package main

import (
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/kernelight/kernelight/fixtures/testenv"
)

// mockEngine answers as vLLM 0.33 and SGLang 1.0.1 do, and "exports" by copying files. It serves
// for what the real servers of `make test-engines` cannot be made to do: use GPUs, fail and be slow.
type mockEngine struct {
	t             *testing.T
	kind          string
	sources       []string
	folders       func(into string) // writes Ascend's, in place of files
	key, adminKey string
	url           string

	noRoute bool
	proxied bool // a proxy gives up on /start_profile
	// lostStops is how many requests to /stop_profile a proxy answers with 502, and does not pass on.
	lostStops int
	// frontendFails makes vLLM's HTTP process answer 500 to a route, although the workers obey it.
	frontendFails string
	// exportDelay holds back all of vLLM's files, or those of SGLang's later pipeline stages.
	exportDelay time.Duration

	mu            sync.Mutex
	folder        string
	profiling     bool
	starts, stops int
	steps         int // that vLLM has run; each reading of its metrics adds 10
	startBody     string
	connections   []string // of each start and stop
}

func (m *mockEngine) serve() *mockEngine {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /v1/models", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"object": "list", "data": [{"id": "m", "owned_by": %q}]}`, m.kind)
	})
	mux.HandleFunc("GET /metrics", m.metrics)
	if m.kind == "vllm" {
		mux.HandleFunc(
			"GET /version",
			func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"version":"0.33.0"}`) },
		)
	}
	if !m.noRoute {
		mux.HandleFunc("POST /start_profile", m.start)
		mux.HandleFunc("POST /stop_profile", m.stop)
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		m.mu.Lock()
		defer m.mu.Unlock()
		if key := m.keyFor(r.URL.Path); key != "" && r.Header.Get("Authorization") != "Bearer "+key {
			http.Error(w, `{"error":"Unauthorized"}`, http.StatusUnauthorized)
			return
		}
		mux.ServeHTTP(w, r)
	}))
	m.t.Cleanup(server.Close)
	m.url = server.URL
	return m
}

func (m *mockEngine) keyFor(path string) string {
	switch {
	case path == "/metrics", m.kind == "vllm" && !strings.HasPrefix(path, "/v1"):
		return ""
	case m.adminKey != "" && strings.HasSuffix(path, "_profile"):
		return m.adminKey
	}
	return m.key
}

var stepCount = regexp.MustCompile(`(?m)^(vllm:iteration_tokens_total_count\S*) .*$`)

// metrics replays the page of the real server.
func (m *mockEngine) metrics(w http.ResponseWriter, _ *http.Request) {
	file, err := os.Open(testenv.Fixture("engines/" + m.kind + "/metrics.txt.gz"))
	testenv.Must(m.t, err)
	defer file.Close()
	unpacked, err := gzip.NewReader(file)
	testenv.Must(m.t, err)
	page, err := io.ReadAll(unpacked)
	testenv.Must(m.t, err)
	m.steps += 10
	_, _ = w.Write(stepCount.ReplaceAll(page, fmt.Appendf(nil, "$1 %d", m.steps)))
}

func (m *mockEngine) start(w http.ResponseWriter, r *http.Request) {
	m.connections = append(m.connections, r.RemoteAddr)
	switch {
	case m.profiling && m.kind == "vllm":
		http.Error(w, `{"error":{"message":"A profiling session is already active."}}`, http.StatusConflict)
		return
	case m.profiling:
		http.Error(w, "Internal Server Error", http.StatusInternalServerError)
		return
	}
	body, _ := io.ReadAll(r.Body)
	m.profiling, m.startBody = true, string(body)
	m.starts++
	var request struct {
		Folder string `json:"output_dir"`
	}
	if m.kind == "sglang" && json.Unmarshal(body, &request) == nil {
		m.folder = request.Folder
		m.t.Cleanup(func() { _ = os.RemoveAll(request.Folder) })
	}
	if m.proxied {
		w.WriteHeader(http.StatusGatewayTimeout)
	} else if m.frontendFails == r.URL.Path {
		w.WriteHeader(http.StatusInternalServerError)
	}
}

func (m *mockEngine) stop(w http.ResponseWriter, r *http.Request) {
	if m.lostStops > 0 {
		m.lostStops--
		w.WriteHeader(http.StatusBadGateway)
		return
	}
	m.connections = append(m.connections, r.RemoteAddr)
	m.stops++
	if m.profiling {
		m.export()
	} else if m.kind == "sglang" {
		http.Error(w, "Internal Server Error", http.StatusInternalServerError)
	}
	if m.frontendFails == r.URL.Path {
		w.WriteHeader(http.StatusInternalServerError)
	}
}

// export ends the profile. The caller holds the lock.
func (m *mockEngine) export() {
	m.profiling = false
	if m.folders != nil {
		m.folders(m.folder)
	}
	for rank, source := range m.sources {
		content, _ := os.ReadFile(source)
		switch {
		case m.kind == "vllm":
			m.write(
				fmt.Sprintf("dp0_pp0_tp%d_dcp0_ep0_rank%[1]d.%d.pt.trace.json.gz", rank, m.starts),
				content,
				m.exportDelay,
			)
			m.write("profiler_out_0.txt", []byte("Name  Self CUDA"), 0)
			m.write(
				"host_1.async_llm.1.pt.trace.json",
				[]byte(`{"schemaVersion": 1, "traceEvents": [{"ph": "X", "cat": "cpu_op", "ts": 1, "dur": 1}]}`),
				0,
			)
		case m.exportDelay > 0:
			m.write(fmt.Sprintf("1767.5-TP-0-PP-%d.trace.json.gz", rank), content, time.Duration(rank)*m.exportDelay)
		default:
			m.write(fmt.Sprintf("1767.5-TP-%d-EP-%[1]d.trace.json.gz", rank), content, 0)
		}
	}
}

func (m *mockEngine) write(name string, content []byte, delay time.Duration) {
	folder := m.folder
	write := func() {
		if err := errors.Join(
			os.MkdirAll(folder, 0o777),
			os.WriteFile(filepath.Join(folder, name), content, 0o666),
		); err != nil {
			m.t.Error(err)
		}
	}
	if delay == 0 {
		write()
		return
	}
	timer := time.AfterFunc(delay, write)
	m.t.Cleanup(func() { timer.Stop() })
}

// state gives the numbers of starts and stops, and whether it is profiling.
func (m *mockEngine) state() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return fmt.Sprint(m.starts, m.stops, m.profiling)
}

func (m *mockEngine) wantState(want string) {
	m.t.Helper()
	if got := m.state(); got != want {
		m.t.Errorf("starts, stops and profiling are %s, want %s", got, want)
	}
}

func (m *mockEngine) port() string { return m.url[strings.LastIndexByte(m.url, ':')+1:] }

func (m *mockEngine) attach(duration string, flags ...string) (client *process, path string) {
	return m.attachWith(nil, duration, flags...)
}

// attachWith adds variables to the client's environment.
func (m *mockEngine) attachWith(variables []string, duration string, flags ...string) (client *process, path string) {
	path = filepath.Join(m.t.TempDir(), "run.trace")
	command := exec.Command(
		binary,
		append([]string{"attach", "--engine-url", m.url, "-d", duration, "-o", path}, flags...)...)
	command.Env = append(os.Environ(), variables...)
	return startCommand(m.t, command), path
}

// recordedRanks returns the files of both ranks of a real server.
func recordedRanks(t *testing.T, engine, name string) []string {
	t.Helper()
	files, err := filepath.Glob(testenv.Fixture("engines/" + engine + "/" + name + "/*.gz"))
	if err != nil || len(files) != 2 {
		t.Fatalf("found %v, %v", files, err)
	}
	return files
}
