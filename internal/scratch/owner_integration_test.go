//go:build unix && integration

package scratch_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/internal/scratch"
)

func TestSweepSparesAnotherUsersDirectory(t *testing.T) {
	testenv.RequireRoot(t, "to give a directory to another user")
	directory := abandoned(t, t.TempDir(), "kernelight-watch-0123456789ab.tmp")
	testenv.Must(t, os.Chown(directory, 61001, 61001))
	scratch.Sweep(filepath.Dir(directory))
	if _, err := os.Stat(directory); err != nil {
		t.Errorf("got %v, want the directory kept", err)
	}
}
