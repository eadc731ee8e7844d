package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/kernelight/kernelight/fixtures/testenv"
)

func TestAnOutsideModuleEmbedsTheRecorderAndReadsItsTrace(t *testing.T) {
	t.Parallel()
	program := buildOutsideModule(t)
	command := exec.Command(program)
	_, err := command.StdinPipe() // The program works until its input closes.
	testenv.Must(t, err)
	worker := startCommand(t, command)
	worker.waitForStderr("working")

	path := filepath.Join(t.TempDir(), "run.trace")
	client := start(t, "attach", worker.pid(), "-d", "1h", "-o", path)
	waitForEventsOnDisk(t, path)
	client.interrupt().wantExit(0)

	want := fmt.Sprintf("map[sha256:%d]\n", analyzeTrace(t, path).Ranks[0].KernelCount)
	got := startCommand(t, exec.Command(program, path)).wantExit(0).stdout.String()
	if got != want {
		t.Errorf("the outside program counts %q, want %q as analyze does", got, want)
	}
}

// buildOutsideModule builds fixtures/outside as a separate Go module, which cannot import our internal packages.
// It returns the program's path.
func buildOutsideModule(t *testing.T) string {
	t.Helper()
	const ourModule = "github.com/kernelight/kernelight"
	directory := t.TempDir()
	repository := testenv.Fixture("..")
	// The module starts from our own requirements, so that nothing has to be fetched.
	for _, source := range []string{"fixtures/outside/main.go", "go.mod", "go.sum"} {
		content, err := os.ReadFile(filepath.Join(repository, source))
		testenv.Must(t, err)
		testenv.WriteFile(t, directory, filepath.Base(source), content)
	}
	edit := exec.Command("go", "mod", "edit",
		"-module=example.test/outside", "-require="+ourModule+"@v0.0.0", "-replace="+ourModule+"="+repository)
	build := testenv.GoCommand("build", "-ldflags=-w", "-o", "outside")
	for _, command := range []*exec.Cmd{edit, build} {
		command.Dir = directory
		// There is no time limit here, since a build with an empty cache may take minutes.
		if output, err := command.CombinedOutput(); err != nil {
			t.Fatalf("%v: %v\n%s", command.Args, err, output)
		}
	}
	return filepath.Join(directory, "outside")
}
