package hop

import (
	"testing"

	"github.com/kernelight/kernelight/rpc/internal/shell"
)

func TestAnUnansweredSudoIsNotBlamedOnItsCommand(t *testing.T) {
	j := newTestAttempt(t, Plan{Sudo: true})
	j.addCheck(j.explainRuntime("docker", "vllm", &shell.Error{Status: -1, Cause: errNoAnswer}))
	checkFailure(t, j.checks, "sudo's question got no answer")
}
