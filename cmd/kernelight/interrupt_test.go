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
	// The input is not a trace, so the export keeps a temporary one. Its CSV is far more than a pipe holds.
	input := exportToFile(t, stepsOf(t, 5000, 5000), "perfetto")
	reader, writer, err := os.Pipe()
	testenv.Must(t, err)
	defer reader.Close()
	defer writer.Close()
	tempDir := t.TempDir()
	command := exec.Command(binary, "export", input, "--format", "csv")
	command.Stdout = writer
	command.Env = append(os.Environ(), "TMPDIR="+tempDir)
	export := startCommand(t, command)
	_, err = reader.Read(make([]byte, 1))
	testenv.Must(t, err)
	if listDirectory(t, tempDir) == nil {
		t.Fatal("TMPDIR is empty, want the export's temporary trace")
	}

	testenv.Must(t, export.Process.Signal(syscall.SIGTERM))
	export.wantExit(1, "interrupted")
	if left := listDirectory(t, tempDir); left != nil {
		t.Errorf("TMPDIR holds %q, want nothing", left)
	}
}
