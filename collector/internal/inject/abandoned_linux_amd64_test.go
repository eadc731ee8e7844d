package inject

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/kernelight/kernelight/fixtures/testenv"
)

func TestOnlyOldInjectedProbesAreRemoved(t *testing.T) {
	for _, c := range []struct {
		name  string
		age   time.Duration
		stays bool
	}{
		{strings.Repeat("a", 26), time.Hour, false},
		{strings.Repeat("a", 26), time.Second, true},
		{"amd64-0123456789ab", time.Hour, true},
	} {
		directory := t.TempDir()
		file := testenv.WriteFile(t, directory, "tmp/"+ProbePrefix+c.name+".so", nil)
		testenv.Must(t, os.Chtimes(file, time.Time{}, time.Now().Add(-c.age)))
		root, err := os.OpenRoot(directory)
		testenv.Must(t, err)
		removeAbandoned(root, "tmp")
		testenv.Must(t, root.Close())
		_, err = os.Stat(file)
		if got := err == nil; got != c.stays {
			t.Errorf("%s, %v old, exists: %v, want %v", c.name, c.age, got, c.stays)
		}
	}
}
