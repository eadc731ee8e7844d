package hop

import (
	"strings"
	"testing"

	"github.com/kernelight/kernelight/rpc/internal/shell"
)

func TestPodmanIsToldToWatchForNoKeys(t *testing.T) {
	id := strings.Repeat("ab", 32)
	for runtime, want := range map[string]string{"docker": "exec -i " + id, "podman": "exec -i --detach-keys= " + id} {
		calls := fakeProgram(t, runtime, `[ "$1" = exec ] || exec echo `+id+` running vllm sha256:1; `+runsItsCommand)
		if j := newTestAttempt(t, Plan{Runtime: runtime}); !j.enterContainer("vllm") || !strings.Contains(calls(), want) {
			t.Errorf("%+v\n%s", j.checks, calls())
		}
	}
}

func TestPodmansFailuresGetPodmansFixes(t *testing.T) {
	const unable = "Cannot connect to Podman.\nError: unable to connect to Podman socket: dial unix /run/podman/podman.sock: connect: "
	for cause, want := range map[string]string{"no such file or directory": "podman machine start", "permission denied": "--sudo"} {
		j := newTestAttempt(t, Plan{})
		j.addCheck(j.explainRuntime("podman", "vllm", &shell.Error{Status: 125, Message: unable + cause}))
		checkFailure(t, j.checks, want)
		if strings.Contains(strings.ToLower(j.checks[0].Fix), "docker") {
			t.Errorf("%+v", j.checks)
		}
	}
}
