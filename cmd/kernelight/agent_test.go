package main

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/kernelight/kernelight/fixtures/testenv"
)

// startListeningAgent starts `agent --listen` with a umask that would leave a careless socket open to all.
func startListeningAgent(t *testing.T, socket string) *process {
	t.Helper()
	agent := startCommand(t, exec.Command("sh", "-c", `umask 0; exec "$0" agent --listen "$1"`, binary, socket))
	agent.waitForStderr("Serving")
	return agent
}

func TestTheAgentsSocketIsPrivateAndReplacesOnlyAStaleOne(t *testing.T) {
	t.Parallel()
	socket := filepath.Join(t.TempDir(), "s")
	first := startListeningAgent(t, socket)
	info, err := os.Lstat(socket)
	testenv.Must(t, err)
	if want := fs.ModeSocket | 0o600; info.Mode() != want {
		t.Errorf("got the mode %v, want %v", info.Mode(), want)
	}
	start(t, "agent", "--listen", socket).wantExit(1, "another program is listening")
	testenv.Must(t, first.Process.Kill())
	first.waitForExit()
	startListeningAgent(t, socket)

	file := testenv.WriteFile(t, t.TempDir(), "notes", []byte("precious"))
	start(t, "agent", "--listen", file).wantExit(1, "is not a socket")
	start(t, "agent", "--listen", "127.0.0.1:9000").wantExit(2, "no TCP port")
	start(t, "agent", "--listen", "@open").wantExit(1, "anyone could open")
	if content, _ := os.ReadFile(file); string(content) != "precious" {
		t.Errorf("the file now holds %q, want it unchanged", content)
	}
}
