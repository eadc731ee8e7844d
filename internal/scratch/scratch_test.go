//go:build unix

package scratch_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/internal/scratch"
)

// abandoned makes what a killed process leaves: a lock file that nobody holds.
func abandoned(t *testing.T, parent, name string) string {
	t.Helper()
	testenv.WriteFile(t, parent, name+"/events/1.arrow", []byte("data"))
	return filepath.Dir(testenv.WriteFile(t, parent, name+"/"+scratch.LockFile, nil))
}

func TestSweepRemovesOnlyAbandonedWorkingDirectories(t *testing.T) {
	parent := t.TempDir()
	live, err := scratch.Beside(filepath.Join(parent, "out"), 0o700)
	testenv.Must(t, err)
	defer live.Release()
	target := abandoned(t, t.TempDir(), "kernelight-trace-0123456789ab.tmp")
	testenv.Must(t, os.Symlink(target, filepath.Join(parent, "kernelight-link-0123456789ab.tmp")))
	stays := map[string]bool{
		abandoned(t, parent, "kernelight-watch-0123456789ab.tmp"):     false,
		abandoned(t, parent, ".kernelight-0badf00d-0123456789ab.tmp"): false,
		abandoned(t, parent, "kernelight-killed-capture.trace"):       true,
		live.Path:                       true,
		filepath.Join(target, "events"): true,
		testenv.WriteFile(t, parent, "kernelight-nolock-0123456789ab.tmp/file", nil): true,
	}
	scratch.Sweep(parent)
	for path, want := range stays {
		_, err := os.Stat(path)
		if got := err == nil; got != want {
			t.Errorf("%s exists: %v, want %v", path, got, want)
		}
	}
}
