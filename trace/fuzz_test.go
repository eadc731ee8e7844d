package trace_test

import (
	"encoding/binary"
	"os"
	"slices"
	"testing"

	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/checksum"
)

// readV1File returns a file of the stored trace of format version 1.
func readV1File(t testing.TB, name string) []byte {
	content, err := os.ReadFile(testenv.Fixture("traces/v1.trace/" + name))
	testenv.Must(t, err)
	return content
}

// readWithFixedChecksum reads a trace of one segment, and returns its number of events and the ids of its warnings.
// It first corrects the segment's checksum, so that the damage reaches the Arrow reader.
func readWithFixedChecksum(t *testing.T, dir string, manifest, segment []byte) (events int, warnings []string) {
	segment = slices.Clone(segment)
	_ = checksum.Apply(segment) // A segment without a checksum field stays as it is.
	testenv.WriteFile(t, dir, "manifest.json", manifest)
	testenv.WriteFile(t, dir, "events/00000004.arrow", segment)
	reader, err := trace.Open(dir)
	if err != nil {
		return 0, nil
	}
	testenv.Must(t, reader.Scan(t.Context(), trace.Query{Columns: trace.AllColumns}, func(batch *trace.Batch) error {
		for row := range batch.Len() {
			if e := batch.Event(row); e.Duration < 0 || e.Start+e.Duration < e.Start {
				t.Fatalf("got %+v, want only events that a writer would accept", e)
			}
		}
		events += batch.Len()
		return nil
	}))
	return events, testenv.WarningIDs(reader)
}

func FuzzTraceFiles(f *testing.F) {
	dir := f.TempDir()
	f.Add(readV1File(f, "manifest.json"), readV1File(f, "events/00000004.arrow"))
	f.Fuzz(func(t *testing.T, manifest, segment []byte) { readWithFixedChecksum(t, dir, manifest, segment) })
}

func TestNoLengthInASegmentIsTrusted(t *testing.T) {
	t.Parallel()
	manifest := []byte(`{"format": "kernelight-trace", "version": 1, "complete": true,
		"segments": ["events/00000004.arrow"]}`)
	dir := t.TempDir()
	whole := readV1File(t, "events/00000004.arrow")
	want, _ := readWithFixedChecksum(t, dir, manifest, whole)
	refused := 0
	for at := 0; at+4 <= len(whole); at += 4 {
		if binary.LittleEndian.Uint32(whole[at:]) > 1<<12 { // This value is too large to be a length.
			continue
		}
		damaged := slices.Clone(whole)
		binary.LittleEndian.PutUint32(damaged[at:], 1<<31-8)
		if got, warnings := readWithFixedChecksum(t, dir, manifest, damaged); len(warnings) > 0 {
			refused++
		} else if got > want {
			t.Errorf("damage at %d gives %d events, want at most %d", at, got, want)
		}
	}
	if want == 0 {
		t.Error("the undamaged segment gives no events")
	}
	if refused < 100 {
		t.Errorf("%d damaged segments were refused, want at least 100", refused)
	}
}
