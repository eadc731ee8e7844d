package main

import (
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/kernelight/kernelight/fixtures/testenv"
)

func TestASignalEndsAnExportThatNobodyReads(t *testing.T) {
	t.Parallel()
	profile := exported(t, stepsOf(t, 5000, 5000), "perfetto") // Its CSV is far more than a pipe holds.
	reader, writer, err := os.Pipe()
	testenv.Must(t, err)
	defer reader.Close()
	defer writer.Close()
	temporary := t.TempDir()
	command := exec.Command(binary, "export", profile, "--format", "csv")
	command.Stdout = writer
	command.Env = append(os.Environ(), "TMPDIR="+temporary)
	export := startCommand(t, command)
	_, err = reader.Read(make([]byte, 1))
	testenv.Must(t, err)

	testenv.Must(t, export.Process.Signal(syscall.SIGTERM))
	export.exits(1, "interrupted")
	if left := namesIn(t, temporary); left != nil {
		t.Errorf("it left %q", left)
	}
}
