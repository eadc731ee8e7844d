package main

// These tests check that --force, a kill or an interrupt loses no data and leaves no rubbish behind.
// Those that need a full disk or other users are in dataloss_integration_test.go.

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/kernelight/kernelight/fixtures/testenv"
)

func TestForceKeepsAFilesMode(t *testing.T) {
	t.Parallel()
	output := testenv.WriteFile(t, t.TempDir(), "out.folded", nil)
	testenv.Must(t, os.Chmod(output, 0o600))
	start(t, "export", modern, "--format", "folded", "-o", output, "--force").wantExit(0)
	wantOwnerOnlyAccess(t, output)
}

// wantOwnerOnlyAccess checks that other users have no permission on a file, or on a directory and all that it holds.
func wantOwnerOnlyAccess(t *testing.T, root string) {
	t.Helper()
	err := filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has mode %v, want it closed to other users", path, info.Mode())
		}
		return err
	})
	testenv.Must(t, err)
}

func TestForceDoesNotReplaceARunningCapture(t *testing.T) {
	t.Parallel()
	client, path := serve(t, 1).startLoad().startRecording()
	start(t, "import", modern, "-o", path, "--force").wantExit(1, "still writing")
	testenv.Must(t, client.Process.Kill())
	client.waitForExit()
	start(t, "import", modern, "-o", path, "--force").wantExit(0)
	if got := listDirectory(t, path); !slices.Equal(got, []string{"counters", "events", "manifest.json"}) {
		t.Errorf("the trace holds %v, want nothing of the killed capture", got)
	}
}

// startWithTempDir starts kernelight with the given directory as its TMPDIR.
func startWithTempDir(t *testing.T, tempDir string, args ...string) *process {
	t.Helper()
	return startWithEnv(t, []string{"TMPDIR=" + tempDir}, args...)
}

// makeFIFO returns the path of a new named pipe. A program that opens it waits there for the other end.
func makeFIFO(t *testing.T) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "pipe")
	testenv.Must(t, syscall.Mkfifo(path, 0o600))
	return path
}

// countScratchDirectories returns how many of kernelight's locked scratch directories are directly in parent.
func countScratchDirectories(t *testing.T, parent string) int {
	t.Helper()
	locks, err := filepath.Glob(filepath.Join(parent, "*", ".kernelight-lock"))
	testenv.Must(t, err)
	return len(locks)
}

func TestALaterRunRemovesWhatKilledOnesLeft(t *testing.T) {
	t.Parallel()
	tempDir := t.TempDir()
	outputDir := t.TempDir()
	enginePID := serve(t, 1).pid()
	startWithTempDir(t, tempDir, watchArguments(t, enginePID, "--kernels", "never")...).waitUntilWatching()
	liveWatchFiles := listDirectory(t, tempDir)

	// The export waits with its input in a temporary trace, and the import waits with a directory beside its output.
	exportInput := exportToFile(t, stepsOf(t, 10), "perfetto")
	victims := []*process{
		startWithTempDir(t, tempDir, watchArguments(t, enginePID, "--kernels", "never")...),
		startWithTempDir(t, tempDir, "export", exportInput, "--format", "csv", "-o", makeFIFO(t)),
		startWithTempDir(t, tempDir, "import", makeFIFO(t), "-o", filepath.Join(outputDir, "killed.trace")),
	}
	waitUntil(t, "each process holds a scratch directory", func() bool {
		return countScratchDirectories(t, tempDir) == 3 && countScratchDirectories(t, outputDir) == 1
	})
	for _, victim := range victims {
		testenv.Must(t, victim.Process.Kill())
		victim.waitForExit()
	}

	startWithTempDir(t, tempDir, "import", modern, "-o", filepath.Join(outputDir, "run.trace")).wantExit(0)
	if got := listDirectory(t, tempDir); !slices.Equal(got, liveWatchFiles) {
		t.Errorf("TMPDIR holds %v, want only the live watch's %v", got, liveWatchFiles)
	}
	if got := listDirectory(t, outputDir); !slices.Equal(got, []string{"run.trace"}) {
		t.Errorf("the output's directory holds %v, want only run.trace", got)
	}
}

func TestAnInterruptGivesUpOnAStalledAgentAndKeepsTheTrace(t *testing.T) {
	t.Parallel()
	client, path := serve(t, 2).startLoad().startRecording()
	agent := childPIDs(client.Process.Pid)[0]
	freezeProcess(t, agent)
	client.interrupt().wantExit(1, "since the interrupt", path)
	checkBothRanks(t, path, "capture-cut-short")
	waitUntil(t, "the client has killed the agent", func() bool { return !isRunning(agent) })
}
