package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/fixtures/testenv"
)

// These helpers compare Kernelight's figures with those that other tools computed.

// referenceSet is the expected.json of one set of real traces. A report's JSON decodes into it too.
type referenceSet struct {
	Ranks []map[string]any `json:"ranks"`
	// HTA is what Holistic Trace Analysis computed, in microseconds.
	HTA struct {
		Breakdown []struct {
			Rank    int
			Compute float64 `json:"compute_time(us)"`
			Idle    float64 `json:"idle_time(us)"`
		} `json:"temporal_breakdown"`
	} `json:"hta"`
}

// readReference decodes an expected.json.
func readReference(t *testing.T, file string) (set referenceSet) {
	t.Helper()
	text, err := os.ReadFile(file)
	testenv.Must(t, err)
	decodeJSON(t, string(text), &set)
	return set
}

// compareRanks fails the test for each field of the reference's ranks that the report lacks or gives differently.
func compareRanks(t *testing.T, got, want referenceSet) {
	t.Helper()
	if len(got.Ranks) != len(want.Ranks) {
		t.Fatalf("%d ranks, want %d", len(got.Ranks), len(want.Ranks))
	}
	for i, rank := range want.Ranks {
		for field, value := range rank {
			if field == "device" { // The reference leaves it null, although the files name it.
				continue
			}
			actual, present := got.Ranks[i][field]
			if !present {
				t.Errorf("%s: %s is missing, want %v", rank["file"], field, value)
			} else if !reflect.DeepEqual(actual, value) {
				t.Errorf("%s: %s = %v, want %v", rank["file"], field, actual, value)
			}
		}
	}
}

// checkFlameGraphs checks that the folded and pprof exports each add up to the trace's device time.
// It reads the profile with `go tool pprof`, and returns that tool's table.
func checkFlameGraphs(t *testing.T, input string) string {
	t.Helper()
	deviceNS := analyzeCompleteness(t, input).DeviceNS
	if deviceNS == 0 {
		t.Error("the trace has no device time, want some")
	}
	var foldedNS int64
	for line := range strings.Lines(foldedStacksOf(t, input)) {
		fields := strings.Fields(line)
		weight, err := strconv.ParseInt(fields[len(fields)-1], 10, 64)
		testenv.Must(t, err)
		foldedNS += weight
	}
	if foldedNS != deviceNS {
		t.Errorf("the folded stacks add up to %d ns, want %d", foldedNS, deviceNS)
	}

	profile := filepath.Join(t.TempDir(), "out.pprof")
	start(t, "export", input, "--format", "pprof", "-o", profile).wantExit(0)
	command := exec.Command("go", "tool", "pprof", "-top", "-unit", "ns", "-nodefraction", "0", profile)
	pprof := startCommand(t, command).wantExit(0)
	table := pprof.stdout.String()
	if want := fmt.Sprintf(" of %dns total", deviceNS); !strings.Contains(table, want) {
		t.Errorf("want %q in pprof's table:\n%.400s", want, table)
	}
	if complaints := pprof.stderr.String(); complaints != "" {
		t.Errorf("pprof wrote to standard error: %s", complaints)
	}
	return table
}
