package collector

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"
)

// Engine says where a vLLM or SGLang server is, to record through its own profiler.
type Engine struct {
	URL    string `json:"url"`
	APIKey string `json:"api_key,omitempty"`
	// AdminKey is SGLang's --admin-api-key. If it is empty, APIKey is sent in its place.
	AdminKey string `json:"admin_key,omitempty"`
	// ProfileFolder is where the engine writes profiles, as this machine sees
	// it. It is needed only when it cannot be found.
	ProfileFolder string `json:"profile_folder,omitempty"`
	// MaxSteps and MaxTime end the profile before the capture's own time is up.
	// Zero means the default, and a negative value means no limit.
	MaxSteps int           `json:"max_steps,omitempty"`
	MaxTime  time.Duration `json:"max_time_ns,omitempty"`
}

// An engine stops serving while it exports a profile, and SGLang's watchdog kills the server after 300 s of that.
// The export grows with the steps on a busy engine, and with the time on one that polls for work.
const (
	DefaultProfileSteps = 200
	// DefaultProfileStepsWithStacks is for a vLLM that records Python stacks, which make a step's export several times as long.
	DefaultProfileStepsWithStacks = 30
	DefaultProfileTime            = 10 * time.Second
)

// TimeLimit returns how long a profile may last, or 0 if there is no limit.
func (e Engine) TimeLimit() time.Duration { return max(cmp.Or(e.MaxTime, DefaultProfileTime), 0) }

// stepLimit returns how many steps a profile may have, or 0 if there is no limit.
func (e Engine) stepLimit(withStacks bool) int {
	if withStacks {
		return max(cmp.Or(e.MaxSteps, DefaultProfileStepsWithStacks), 0)
	}
	return max(cmp.Or(e.MaxSteps, DefaultProfileSteps), 0)
}

const (
	askTimeout   = 10 * time.Second
	startTimeout = 45 * time.Second
	stopTimeout  = 30 * time.Minute // the engine answers once it has exported

	vllmFlags = "--profiler-config.profiler=torch --profiler-config.torch_profiler_dir=/tmp/vllm-profiles " +
		"--profiler-config.ignore_frontend=true --profiler-config.torch_profiler_with_stack=false " +
		"--profiler-config.torch_profiler_dump_cuda_time_total=false " +
		"(or, for an older vLLM, with VLLM_TORCH_PROFILER_DIR=/tmp/vllm-profiles)"
	sglangFlags = "--admin-api-key KEY, and put that key in KERNELIGHT_ADMIN_API_KEY"
)

func noRedirects(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }

// engineClient makes requests of one engine.
type engineClient struct {
	Engine
	http *http.Client
}

// newClient opens a connection for each request: both engines close an idle one after 5 s, and a POST that races that is lost.
func (e Engine) newClient() engineClient {
	return engineClient{
		e,
		&http.Client{Transport: &http.Transport{DisableKeepAlives: true}, CheckRedirect: noRedirects},
	}
}

// newPinnedClient sends all its requests over one connection, so that they reach the same one of the engine's HTTP processes.
func (e Engine) newPinnedClient() engineClient {
	return engineClient{e, &http.Client{Transport: &http.Transport{MaxConnsPerHost: 1}, CheckRedirect: noRedirects}}
}

// withGracePeriod returns a context that ends some time after its parent does.
func withGracePeriod(parent context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(parent))
	stopFollowing := context.AfterFunc(parent, func() { time.AfterFunc(grace, cancel) })
	return ctx, func() {
		stopFollowing()
		cancel()
	}
}

// refusal is an answer other than 200.
type refusal struct {
	status int
	text   string
}

func (r *refusal) Error() string { return r.text }

func refusedWith(err error, statuses ...int) bool {
	r, ok := errors.AsType[*refusal](err)
	return ok && (len(statuses) == 0 || slices.Contains(statuses, r.status))
}

// failedInServer reports whether the engine, or a proxy before it, answered with a 5xx status.
func failedInServer(err error) bool {
	r, ok := errors.AsType[*refusal](err)
	return ok && r.status >= http.StatusInternalServerError
}

func isUnauthorized(err error) bool {
	return refusedWith(err, http.StatusUnauthorized, http.StatusForbidden)
}

// base accepts the forms that people have to hand, such as host:8000 or one that ends in /v1.
func (e Engine) base() (*url.URL, error) {
	text := e.URL
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	base, err := url.Parse(text)
	if err != nil || base.Host == "" || base.Scheme != "http" && base.Scheme != "https" {
		return nil, errors.New("the engine's URL must look like http://127.0.0.1:8000")
	}
	base.Path = strings.TrimSuffix(strings.TrimRight(base.Path, "/"), "/v1")
	return base, nil
}

func (c engineClient) get(ctx context.Context, path string) ([]byte, error) {
	return c.call(ctx, askTimeout, http.MethodGet, path, c.APIKey, nil)
}

// control posts to one of the profiler's routes.
func (c engineClient) control(ctx context.Context, timeout time.Duration, path string, body []byte) error {
	_, err := c.call(ctx, timeout, http.MethodPost, path, cmp.Or(c.AdminKey, c.APIKey), body)
	return err
}

func (c engineClient) call(
	ctx context.Context,
	timeout time.Duration,
	method, path, key string,
	body []byte,
) ([]byte, error) {
	base, err := c.base()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	target := base.JoinPath(path)
	request, err := http.NewRequestWithContext(ctx, method, target.String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if body != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	if key != "" {
		request.Header.Set("Authorization", "Bearer "+key)
	}
	response, err := c.http.Do(request)
	shown := url.URL{Scheme: target.Scheme, Host: target.Host, Path: target.Path} // the rest may hold a key
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err
	}
	if err != nil {
		return nil, fmt.Errorf("no answer from the engine at %s: %w", &shown, err)
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(io.LimitReader(response.Body, maxPageSize))
	if response.StatusCode == http.StatusOK {
		return answer, err
	}
	said := string(bytes.TrimSpace(answer))
	if key != "" {
		said = strings.ReplaceAll(said, key, "***")
	}
	return nil, &refusal{response.StatusCode, fmt.Sprintf("%s answered %s: %.200s", &shown, response.Status, said)}
}

// identify goes by what the engine does, since versions say little about forks. It returns "" if it cannot tell.
func (c engineClient) identify(ctx context.Context) (string, error) {
	answer, err := c.get(ctx, "v1/models")
	if isUnauthorized(err) {
		return c.identifyWithoutKey(ctx), nil
	}
	if err != nil && !refusedWith(err, http.StatusNotFound) {
		return "", err
	}
	var models struct {
		Data []struct {
			Owner string `json:"owned_by"`
		} `json:"data"`
	}
	if json.Unmarshal(answer, &models) == nil && len(models.Data) > 0 &&
		(models.Data[0].Owner == vllm || models.Data[0].Owner == sglang) {
		return models.Data[0].Owner, nil
	}
	if c.serverInfo(ctx) != nil {
		return sglang, nil
	}
	return "", nil
}

// identifyWithoutKey serves a user who has only the key to the profiler's routes.
// vLLM guards /v1 and a few other prefixes, where SGLang guards all but its health and metrics.
func (c engineClient) identifyWithoutKey(ctx context.Context) string {
	if local := c.localLauncher(); local.engine != "" {
		return local.engine
	}
	if _, err := c.get(ctx, "version"); err == nil {
		return vllm
	}
	return sglang
}

// serverInfo returns SGLang's settings as JSON, or nil.
func (c engineClient) serverInfo(ctx context.Context) []byte {
	for _, path := range []string{"server_info", "get_server_info"} {
		if answer, err := c.get(ctx, path); err == nil {
			return answer
		}
	}
	return nil
}

// IsOnLoopback reports whether the URL leads to a different engine on each machine.
func (e Engine) IsOnLoopback() bool {
	base, err := e.base()
	return err == nil && isLoopback(base.Hostname())
}

func isLoopback(host string) bool {
	ip := net.ParseIP(host)
	return host == "localhost" || ip.IsLoopback() || ip.IsUnspecified()
}

// isLocal reports whether the URL leads to this machine.
func (e Engine) isLocal() bool {
	base, err := e.base()
	return err == nil && isThisMachine(base.Hostname())
}

// localLauncher finds the engine among this machine's processes, by its port. Tools such as
// `vllm bench serve` name that port too, so a process that listens on it comes first.
func (e Engine) localLauncher() (found launcher) {
	if !e.isLocal() {
		return found
	}
	base, _ := e.base() // isLocal has checked it
	for _, pid := range allPIDs() {
		l := asLauncher(pid)
		if l.engine == "" || l.port() != base.Port() {
			continue
		}
		if l.listensOnItsPort() {
			return serverOf(pid)
		}
		if found.engine == "" {
			found = l
		}
	}
	return found
}

func isThisMachine(host string) bool {
	own, _ := os.Hostname()
	if host == own || isLoopback(host) {
		return true
	}
	ctx, cancel := context.WithTimeout(context.Background(), askTimeout)
	defer cancel()
	resolved, _ := net.DefaultResolver.LookupHost(ctx, host) // A request to the engine reports a failure.
	addresses, _ := net.InterfaceAddrs()                     // Without them, --profile-dir still works.
	return slices.ContainsFunc(resolved, func(ip string) bool {
		return isLoopback(ip) ||
			slices.ContainsFunc(
				addresses,
				func(address net.Addr) bool { return strings.HasPrefix(address.String(), ip+"/") },
			)
	})
}
