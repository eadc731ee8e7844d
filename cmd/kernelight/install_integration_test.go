//go:build integration

package main

import (
	"os/exec"
	"testing"

	"github.com/kernelight/kernelight/fixtures/testenv"
)

func TestBashLoadsTheCompletionScript(t *testing.T) {
	t.Parallel()
	const script = `source <("$0" completion bash); complete -p kernelight`
	startCommand(t, exec.Command(testenv.Program(t, "bash"), "-ec", script, binary)).wantExit(0)
}
