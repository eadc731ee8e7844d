package hop

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/rpc/internal/shell"
)

func TestAPodsDefaultContainers(t *testing.T) {
	const (
		plain  = `{"name": "engine"}`
		claims = `{"name": "claims", "resources": {"claims": [{"name": "card"}]}}`
		limits = `{"name": "limits", "resources": {"limits": {"nvidia.com/gpu": "1"}}}`
		layout = `{"metadata": {"annotations": {"kubectl.kubernetes.io/default-container": %q}},
			"spec": {"initContainers": [{"name": "sidecar"}], "containers": [{"name": "proxy"}, %s]}}`
	)
	for _, c := range []struct{ annotation, containers, want string }{
		{"engine", plain, "engine"},
		{"renamed", plain, "proxy"},
		{"sidecar", plain, "sidecar"},
		{"proxy", claims, "claims"},
		{"proxy", claims + "," + limits, "limits"},
	} {
		var p pod
		testenv.Must(t, json.Unmarshal(fmt.Appendf(nil, layout, c.annotation, c.containers), &p))
		if got := strings.Join(p.workerContainers(), " "); got != c.want {
			t.Errorf("with the default %s and %s: got %s, want %s", c.annotation, c.containers, got, c.want)
		}
	}
}

func TestEachRunOfAContainerIsReadOnce(t *testing.T) {
	const (
		restarted = `"phase": "Running", "containerStatuses": [{"name": "engine", "restartCount": 2, "state": `
		running   = restarted + `{"running": {}}}]`
		crashing  = restarted + `{"waiting": {"reason": "CrashLoopBackOff"}}}]`
		fetching  = `"phase": "Pending",
			"initContainerStatuses": [{"name": "fetch", "restartCount": 1, "state": {"running": {}}}]`
		spec = `"spec": {"initContainers": [{"name": "fetch"}], "containers": [{"name": "engine"}],
			"ephemeralContainers": [{"name": "debugger"}]}`
	)
	for _, c := range []struct {
		container, status string
		want              []string
	}{
		{"engine", running, []string{"p/engine (previous)", "p/engine"}},
		{"engine", crashing, []string{"p/engine (previous)"}},
		{"fetch", fetching, []string{"p/fetch (previous)", "p/fetch"}},
		{"debugger", `"phase": "Running"`, []string{"p/debugger"}},
		{"engine", `"phase": "Pending"`, nil},
	} {
		fakeProgram(t, "kubectl", `echo '{"metadata": {"name": "p"}, "status": {`+c.status+`}, `+spec+`}'`)
		var got []string
		readLog := func(name string, log io.Reader) error {
			got = append(got, name)
			_, err := io.Copy(io.Discard, log)
			return err
		}
		a := newTestAttempt(t, Plan{Pods: []string{"p"}, Containers: []string{c.container}, ReadLog: readLog})
		a.connectTo(a.listPods()[0])
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got the logs %q, want %q", c.status, got, c.want)
		}
	}
}

func TestKubectlsFailuresQuoteTheLineThatMatters(t *testing.T) {
	retry := `E0102 03:04:05.678901 42 memcache.go:265] "Unhandled Error" err="` + strings.Repeat("x", 200) + "\"\n"
	const unable = "Unable to connect to the server: getting credentials: exec: executable "
	for _, c := range []struct {
		message string
		want    []string
	}{
		{unable + "gke-gcloud-auth-plugin not found\none\ntwo\nthree",
			[]string{"login plugin", "gke-gcloud-auth-plugin not found", "PATH"}},
		{unable + "aws failed with exit code 255",
			[]string{"login plugin", "aws failed with exit code 255", "Log in"}},
		{"The connection to the server 10.0.0.1:6443 was refused - hm",
			[]string{"cannot reach the cluster", "10.0.0.1:6443"}},
	} {
		a := newTestAttempt(t, Plan{})
		a.addCheck(a.explainKubectl("runtime", &shell.Error{Status: 1, Message: strings.Repeat(retry, 5) + c.message}))
		checkFailure(t, a.checks, c.want...)
	}
}
