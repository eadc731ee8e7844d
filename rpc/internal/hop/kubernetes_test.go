package hop

import (
	"encoding/json"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/rpc/internal/shell"
)

func TestAPodsDefaultContainers(t *testing.T) {
	const plain, claims, limits = `{"name": "engine"}`, `{"name": "claims", "resources": {"claims": [{"name": "card"}]}}`, `{"name": "limits", "resources": {"limits": {"nvidia.com/gpu": "1"}}}`
	for _, c := range [][3]string{
		{"engine", plain, "engine"},
		{"renamed", plain, "proxy"},
		{"sidecar", plain, "sidecar"},
		{"proxy", claims, "claims"},
		{"proxy", claims + "," + limits, "limits"},
	} {
		var p pod
		testenv.Must(
			t,
			json.Unmarshal(
				[]byte(`{"metadata": {"annotations": {"kubectl.kubernetes.io/default-container": "`+c[0]+`"}},
			"spec": {"initContainers": [{"name": "sidecar"}], "containers": [{"name": "proxy"}, `+c[1]+`]}}`),
				&p,
			),
		)
		if got := strings.Join(p.workerContainers(), " "); got != c[2] {
			t.Errorf("%q: got %s", c, got)
		}
	}
}

func TestEachRunOfAContainerIsReadOnce(t *testing.T) {
	for _, c := range []struct {
		container, status string
		want              []string
	}{
		{"engine", `"phase": "Running", "containerStatuses": [{"name": "engine", "restartCount": 2, "state": {"running": {}}}]`, []string{"p/engine (previous)", "p/engine"}},
		{"engine", `"phase": "Running", "containerStatuses": [{"name": "engine", "restartCount": 2, "state": {"waiting": {"reason": "CrashLoopBackOff"}}}]`, []string{"p/engine (previous)"}},
		{"fetch", `"phase": "Pending", "initContainerStatuses": [{"name": "fetch", "restartCount": 1, "state": {"running": {}}}]`, []string{"p/fetch (previous)", "p/fetch"}},
		{"debugger", `"phase": "Running"`, []string{"p/debugger"}},
		{"engine", `"phase": "Pending"`, nil},
	} {
		fakeProgram(t, "kubectl", `echo '{"metadata": {"name": "p"}, "status": {`+c.status+`},
			"spec": {"initContainers": [{"name": "fetch"}], "containers": [{"name": "engine"}], "ephemeralContainers": [{"name": "debugger"}]}}'`)
		var got []string
		j := newTestAttempt(
			t,
			Plan{
				Pods:       []string{"p"},
				Containers: []string{c.container},
				ReadLog: func(name string, log io.Reader) error {
					got = append(got, name)
					_, err := io.Copy(io.Discard, log)
					return err
				},
			},
		)
		j.connectTo(j.listPods()[0])
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: %q, want %q", c.status, got, c.want)
		}
	}
}

func TestKubectlsFailuresAreToldByTheLineThatMatters(t *testing.T) {
	retries := strings.Repeat(
		`E0102 03:04:05.678901 42 memcache.go:265] "Unhandled Error" err="`+strings.Repeat("x", 200)+"\"\n",
		5,
	)
	const unable = "Unable to connect to the server: getting credentials: exec: executable "
	for said, want := range map[string][]string{
		unable + "gke-gcloud-auth-plugin not found\none\ntwo\nthree":  {"login plugin", "gke-gcloud-auth-plugin not found", "PATH"},
		unable + "aws failed with exit code 255":                      {"login plugin", "aws failed with exit code 255", "Log in"},
		"The connection to the server 10.0.0.1:6443 was refused - hm": {"cannot reach the cluster", "10.0.0.1:6443"},
	} {
		j := newTestAttempt(t, Plan{})
		j.addCheck(j.explainKubectl("runtime", &shell.Error{Status: 1, Message: retries + said}))
		checkFailure(t, j.checks, want...)
	}
}
