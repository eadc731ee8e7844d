//go:build integration

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/fixtures/testenv"
)

func TestPyarrowRecordsThroughTheAgentsSocket(t *testing.T) {
	testenv.UseTools(t, "KERNELIGHT_TEST_FLIGHT")
	python := testenv.Python(t, "pyarrow.flight")
	socket := filepath.Join(t.TempDir(), "s")
	engine := serve(t, 2).startLoad()
	agent := startListeningAgent(t, socket)
	for range 2 {
		var got struct {
			Listed, Recorded int
			Kinds            map[string]int
		}
		client := exec.Command(python, testenv.Fixture("readers/flight_client.py"), socket, engine.pid())
		startCommand(t, client).wantExit(0).decodeStdout(&got)
		if got.Listed != 2 || got.Recorded != 2 {
			t.Errorf("it listed %d workers and recorded %d, want 2 of each", got.Listed, got.Recorded)
		}
		steps := got.Kinds["step"]
		if steps < 20 {
			t.Errorf("got %d steps, want at least 20", steps)
		}
		// A step has eight allreduces. On each rank, the steps at either end may be cut.
		if collectives := got.Kinds["collective"]; collectives < 8*(steps-4) || collectives > 8*(steps+4) {
			t.Errorf("got %d collectives in %d steps, want about 8 in each", collectives, steps)
		}
	}
	agent.interrupt().wantExit(0)
	if _, err := os.Lstat(socket); err == nil {
		t.Error("the socket was left behind")
	}
}

func TestOnlyTheWorkersUserOrRootMayAttach(t *testing.T) {
	t.Parallel()
	testenv.RequireRoot(t, "run as other users")
	const root, owner, stranger = 0, 61001, 61002
	directory := filepath.Join(filepath.Dir(binary), "open-to-all")
	testenv.Must(t, os.MkdirAll(directory, 0o777))
	testenv.Must(t, os.Chmod(directory, 0o777))
	engine := startAsUser(t, owner, "serve", "--port", "0").waitUntilServing()

	for uid, status := range map[uint32]int{root: 0, owner: 0, stranger: 1} {
		path := filepath.Join(directory, fmt.Sprintf("%s-%d", engine.pid(), uid))
		client := startAsUser(t, uid, "attach", engine.pid(), "-d", "50ms", "-o", path).wantExit(status)
		listing := startAsUser(t, uid, "ps", engine.pid()).wantExit(0)
		for _, text := range []string{client.stderr.String(), listing.stdout.String()} {
			refused := strings.Contains(text, "only its own user (uid 61001) or root")
			if want := uid == stranger; refused != want {
				t.Errorf("uid %d got %q; want a refusal: %v", uid, text, want)
			}
		}
	}
}
