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

func keptFile(t testing.TB, name string) []byte {
	content, err := os.ReadFile(testenv.Fixture("traces/v1.trace/" + name))
	testenv.Must(t, err)
	return content
}

// readResealed gets past the checksum, as damage from before the file was sealed would.
func readResealed(t *testing.T, folder string, manifest, segment []byte) (events int, warnings []string) {
	segment = slices.Clone(segment)
	_ = checksum.Apply(segment)
	testenv.WriteFile(t, folder, "manifest.json", manifest)
	testenv.WriteFile(t, folder, "events/00000004.arrow", segment)
	reader, err := trace.Open(folder)
	if err != nil {
		return 0, nil
	}
	testenv.Must(t, reader.Scan(t.Context(), trace.Query{Columns: trace.AllColumns}, func(batch *trace.Batch) error {
		for row := range batch.Len() {
			if e := batch.Event(row); e.Duration < 0 || e.Start+e.Duration < e.Start {
				t.Fatalf("no writer would take %+v", e)
			}
		}
		events += batch.Len()
		return nil
	}))
	return events, testenv.WarningIDs(reader)
}

func FuzzTraceFiles(f *testing.F) {
	folder := f.TempDir()
	f.Add(keptFile(f, "manifest.json"), keptFile(f, "events/00000004.arrow"))
	f.Fuzz(func(t *testing.T, manifest, segment []byte) { readResealed(t, folder, manifest, segment) })
}

func TestNoLengthInASegmentIsBelieved(t *testing.T) {
	t.Parallel()
	manifest := []byte(`{"format": "kernelight-trace", "version": 1, "complete": true,
		"segments": ["events/00000004.arrow"]}`)
	folder, whole := t.TempDir(), keptFile(t, "events/00000004.arrow")
	want, _ := readResealed(t, folder, manifest, whole)
	refused := 0
	for at := 0; at+4 <= len(whole); at += 4 {
		if binary.LittleEndian.Uint32(whole[at:]) > 1<<12 { // it is no length
			continue
		}
		damaged := slices.Clone(whole)
		binary.LittleEndian.PutUint32(damaged[at:], 1<<31-8)
		if got, warnings := readResealed(t, folder, manifest, damaged); len(warnings) > 0 {
			refused++
		} else if got > want {
			t.Errorf("damage at %d gives %d events of %d", at, got, want)
		}
	}
	if want == 0 || refused < 100 {
		t.Errorf("%d events; %d refusals", want, refused)
	}
}
