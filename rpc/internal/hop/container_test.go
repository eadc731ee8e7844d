package hop

import (
	"strings"
	"testing"

	"github.com/kernelight/kernelight/rpc/internal/shell"
)

func TestPodmanIsToldToIgnoreDetachKeys(t *testing.T) {
	id := strings.Repeat("ab", 32)
	for runtime, want := range map[string]string{"docker": "exec -i " + id, "podman": "exec -i --detach-keys= " + id} {
		calls := fakeProgram(t, runtime, `[ "$1" = exec ] || exec echo `+id+` running vllm sha256:1; `+runsItsCommand)
		a := newTestAttempt(t, Plan{Runtime: runtime})
		if !a.enterContainer("vllm") {
			t.Errorf("%s: got the checks %+v, want all to pass", runtime, a.checks)
		}
		if !strings.Contains(calls(), want) {
			t.Errorf("got the calls %q, want %q among them", calls(), want)
		}
	}
}

func TestPodmansFailuresGetPodmansFixes(t *testing.T) {
	const unable = "Cannot connect to Podman.\n" +
		"Error: unable to connect to Podman socket: dial unix /run/podman/podman.sock: connect: "
	for cause, want := range map[string]string{
		"no such file or directory": "podman machine start",
		"permission denied":         "--sudo",
	} {
		a := newTestAttempt(t, Plan{})
		a.addCheck(a.explainRuntime("podman", "vllm", &shell.Error{Status: 125, Message: unable + cause}))
		checkFailure(t, a.checks, want)
		if fix := a.checks[0].Fix; strings.Contains(strings.ToLower(fix), "docker") {
			t.Errorf("got the fix %q, want no word of Docker", fix)
		}
	}
}
