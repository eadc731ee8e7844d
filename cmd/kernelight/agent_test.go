package main

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/kernelight/kernelight/fixtures/testenv"
)

func listen(t *testing.T, socket string) *process {
	t.Helper()
	agent := startCommand(t, exec.Command("sh", "-c", `umask 0; exec "$0" agent --listen "$1"`, binary, socket))
	agent.waitFor("Serving")
	return agent
}

func TestPyarrowRecordsThroughTheAgentsSocket(t *testing.T) {
	testenv.UseTools(t, "KERNELIGHT_TEST_FLIGHT")
	python, socket := testenv.Python(t, "pyarrow.flight"), filepath.Join(t.TempDir(), "s")
	s, agent := serve(t, 2).load(), listen(t, socket)
	for range 2 {
		var got struct {
			Listed, Recorded int
			Kinds            map[string]int
		}
		startCommand(
			t,
			exec.Command(python, testenv.Fixture("readers/flight_client.py"), socket, s.pid()),
		).exits(
			0,
		).decode(
			&got,
		)
		// A step has eight allreduces; on each rank, the steps at either end may be cut.
		if steps := got.Kinds["step"]; got.Listed != 2 || got.Recorded != 2 || steps < 20 ||
			got.Kinds["collective"] < 8*(steps-4) ||
			got.Kinds["collective"] > 8*(steps+4) {
			t.Errorf("got %+v", got)
		}
	}
	agent.interrupt().exits(0)
	if _, err := os.Lstat(socket); err == nil {
		t.Error("the socket was left behind")
	}
}

func TestTheAgentsSocketIsPrivateAndReplacesOnlyAStaleOne(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "s")
	first := listen(t, socket)
	if info, err := os.Lstat(socket); err != nil || info.Mode() != fs.ModeSocket|0o600 {
		t.Errorf("%v, %v", info.Mode(), err)
	}
	start(t, "agent", "--listen", socket).exits(1, "another program is listening")
	testenv.Must(t, first.Process.Kill())
	<-first.exited
	listen(t, socket)

	file := testenv.WriteFile(t, t.TempDir(), "notes", []byte("precious"))
	start(t, "agent", "--listen", file).exits(1, "is no socket")
	start(t, "agent", "--listen", "127.0.0.1:9000").exits(2, "no TCP port")
	start(t, "agent", "--listen", "@open").exits(1, "anyone could open")
	if content, _ := os.ReadFile(file); string(content) != "precious" {
		t.Error("the file was replaced")
	}
}
