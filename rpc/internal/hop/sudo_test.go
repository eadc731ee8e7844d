package hop

import (
	"testing"

	"github.com/kernelight/kernelight/rpc/internal/shell"
)

func TestAnUnansweredSudoIsNotBlamedOnItsCommand(t *testing.T) {
	a := newTestAttempt(t, Plan{Sudo: true})
	a.addCheck(a.explainRuntime("docker", "vllm", &shell.Error{Status: -1, Cause: errNoAnswer}))
	checkFailure(t, a.checks, "sudo's question got no answer")
}
