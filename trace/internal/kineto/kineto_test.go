package kineto

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/gzip"

	"github.com/kernelight/kernelight/fixtures/synthetic"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/importkit"
)

const defaultChunkSize = 1 << 20

// importInChunks imports a file with this format alone, parsing chunkSize bytes at a time. It drops the warnings
// about skipped input.
func importInChunks(t *testing.T, content []byte, chunkSize int) (*trace.Reader, error) {
	t.Helper()
	reader, err := trace.Temporary(func(w *trace.Writer) error {
		in := &importkit.Input{Path: testenv.WriteFile(t, t.TempDir(), "in.json", content)}
		defer in.Close()
		recognized, err := recognize(t.Context(), in)
		if recognized == nil || err != nil {
			return cmp.Or(err, importkit.ErrUnknownFormat)
		}
		recognized.(*source).list.ChunkSize = chunkSize
		target := &importkit.Target{Writer: w, Classifier: kernelclass.NewClassifier(), Path: "in.json", IDStride: 1}
		err = recognized.Import(t.Context(), target)
		for _, warning := range target.Warnings() {
			if warning.ID != trace.SkippedInput {
				w.Warn(warning)
			}
		}
		return err
	})
	if err == nil {
		t.Cleanup(func() { testenv.Must(t, reader.Close()) })
	}
	return reader, err
}

// mustImport is importInChunks for a file that must import with exactly the given warnings.
func mustImport(t *testing.T, content []byte, chunkSize int, warningIDs ...string) *trace.Reader {
	t.Helper()
	reader, err := importInChunks(t, content, chunkSize)
	testenv.Must(t, err)
	if !slices.Equal(testenv.WarningIDs(reader), warningIDs) {
		t.Fatalf("in chunks of %d: got the warnings %v, want %v", chunkSize, reader.Warnings(), warningIDs)
	}
	return reader
}

func wantEvents(t *testing.T, reader *trace.Reader, want []trace.Event) {
	t.Helper()
	testenv.WantSameEvents(t, testenv.AllEvents(t, reader), testenv.SortEvents(slices.Clone(want)))
}

func wantEqual[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func readModernFixture(t *testing.T) []byte {
	t.Helper()
	content, err := os.ReadFile(testenv.Fixture("kineto/modern.json"))
	testenv.Must(t, err)
	return content
}

func compressGzip(t *testing.T, content []byte, level int) []byte {
	t.Helper()
	var compressed bytes.Buffer
	writer, err := gzip.NewWriterLevel(&compressed, level)
	testenv.Must(t, err)
	_, err = writer.Write(content)
	testenv.Must(t, err)
	testenv.Must(t, writer.Close())
	return compressed.Bytes()
}

func TestEveryFieldOfAModernFileIsRead(t *testing.T) {
	t.Parallel()
	const base = 1767189312000000000
	some := trace.Some
	thread, device := some(500), some(0)
	reader := mustImport(t, readModernFixture(t), defaultChunkSize)
	wantEvents(t, reader, []trace.Event{
		{Kind: trace.Overhead, Name: "Activity Buffer Request", Start: base + 5000, Duration: 2000},
		{
			Kind: trace.Step, Name: "ProfilerStep#7", Start: base + 10_000, Duration: 190_000,
			Thread: thread, Operator: some(1), Sequence: some(7),
		},
		{
			Kind: trace.Step, Name: "step[DECODE bs=4]", Start: base + 20_000, Duration: 100_000,
			Thread: thread, Operator: some(2), Attributes: `{"phase":"decode"}`,
		},
		{
			Kind: trace.PythonFrame, Name: "model.py(12): forward", Start: base + 21_000, Duration: 90_000,
			Thread: thread,
		},
		{
			Kind: trace.Operator, Name: "aten::mm", Start: base + 30_000, Duration: 20_000,
			Thread: thread, Operator: some(3), Attributes: `{"shapes":[[4,64],[64,64]],"dtypes":["float","float"]}`,
		},
		{Kind: trace.Counter, Name: "device_memory_allocated_bytes", Start: base + 31_000, Device: device, Value: 2048},
		{Kind: trace.Counter, Name: "power watts", Start: base + 32_000, Value: 310.5},
		{
			Kind: trace.Launch, Name: "cudaLaunchKernel", Start: base + 35_000, Duration: 5000,
			Thread: thread, Operator: some(3), Correlation: some(101),
		},
		{
			Kind: trace.Operator, Name: "record_param_comms", Start: base + 60_000, Duration: 20_000,
			Thread: thread, Operator: some(4),
		},
		{
			Kind: trace.Launch, Name: "cuLaunchKernelEx", Start: base + 65_000, Duration: 5000,
			Thread: thread, Operator: some(4), Correlation: some(102),
		},
		{
			Kind: trace.Operator, Name: "aten::copy_", Start: base + 130_000, Duration: 20_000,
			Thread: thread, Operator: some(5),
		},
		{
			Kind: trace.Annotation, Name: "step[DECODE bs=4]", Start: base + 300_000, Duration: 60_000,
			Device: device, Stream: some(7), Operator: some(2),
		},
		{
			Kind: trace.Kernel, Name: "void blas::gemm<float, 64>(float const*, float*)",
			Start: base + 300_001, Duration: 40_500,
			Device: device, Stream: some(7), Correlation: some(101), Operator: some(3),
			Attributes: `{"grid":[2,1,1],"block":[128,1,1],"registers":64,"shared_bytes":1024}`,
		},
		{
			Kind: trace.Collective, Name: "ncclDevKernel_AllReduce_Sum_bf16_RING_LL(ncclDevKernelArgsStorage<4096ul>)",
			Start: base + 330_000, Duration: 30_000,
			Device: device, Stream: some(20), Correlation: some(102), Operator: some(4),
			Bytes: some(512), Sequence: some(9),
			Attributes: `{"collective":"allreduce","dtype":"BFloat16","group":"2","group_size":4,` +
				`"group_ranks":[0,1,2,3]}`,
		},
		{
			Kind: trace.Memcpy, Name: "Memcpy DtoH (Device -> Pinned)", Start: base + 355_000, Duration: 10_000,
			Device: device, Stream: some(7), Correlation: some(103), Operator: some(5), Bytes: some(32),
		},
		{
			Kind: trace.Memset, Name: "Memset (Device)", Start: base + 399_000, Duration: 1000,
			Device: device, Stream: some(7), Correlation: some(104),
		},
		{
			Kind: trace.Sync, Name: "Stream Sync", Start: base + 400_000, Duration: 80_000,
			Device: device, Stream: some(7), Correlation: some(105),
		},
	})
	w := reader.Workers()[0]
	wantEqual(t, "host", w.Host, "n41")
	wantEqual(t, "pid", w.PID, some(500))
	wantEqual(t, "rank", w.Rank, some(3))
	wantEqual(t, "world size", w.WorldSize, some(4))
	wantEqual(t, "device", w.Device, device)
	wantEqual(t, "device name", w.DeviceName, "Example GPU")
	wantEqual(t, "versions", fmt.Sprint(w.Versions), "map[cuda_runtime:12090 nccl:2.27.3]")
}

func TestAnyLayoutAndAnyChunkSizeGiveTheSameEvents(t *testing.T) {
	t.Parallel()
	for seed := range uint64(4) {
		run := synthetic.NewRun(seed, 6)
		for _, style := range synthetic.Styles {
			text, _ := run.Kineto(0, style)
			for _, chunkSize := range []int{7, 190, 1500, defaultChunkSize} {
				wantEvents(t, mustImport(t, text, chunkSize), run.Events)
			}
		}
	}
}

func TestTruncatedFileKeepsExactlyTheWholeEventsBeforeTheCut(t *testing.T) {
	t.Parallel()
	run := synthetic.NewRun(5, 3)
	text, eventEnds := run.Kineto(0, synthetic.Styles[2])
	// When gzip stores the text without compressing it, a cut falls at a known place in the text.
	gzipped := compressGzip(t, text, gzip.NoCompression)
	gzipHeaderBytes := bytes.Index(gzipped, text[:20])
	random := rand.New(rand.NewPCG(1, 0))
	firstEnd, lastEnd := eventEnds[0], eventEnds[len(eventEnds)-1]
	cuts := []int{firstEnd - 1, firstEnd, firstEnd + 1, lastEnd, len(text) - 1}
	for range 60 {
		cuts = append(cuts, firstEnd+random.IntN(len(text)-firstEnd))
	}
	for _, cut := range cuts {
		wholeEvents, _ := slices.BinarySearch(eventEnds, cut+1)
		for _, content := range [][]byte{text[:cut], gzipped[:gzipHeaderBytes+cut]} {
			wantEvents(t, mustImport(t, content, 50+random.IntN(2000), "truncated-input"), run.Events[:wholeEvents])
		}
	}
}

func TestWrongGzipChecksumIsReported(t *testing.T) {
	t.Parallel()
	gzipped := compressGzip(t, readModernFixture(t), gzip.BestSpeed)
	gzipped[len(gzipped)-6] ^= 1
	mustImport(t, gzipped, defaultChunkSize, "damaged-input")
}

func TestInvalidJSONThatPyTorchWritesCostsAtMostItsEvent(t *testing.T) {
	t.Parallel()
	const (
		kernel = `{"ph": "X", "cat": "kernel", "name": "k", "ts": 1, "dur": 2}`
		file   = `{"traceEvents": [%[1]s, {"ph": "X", "cat": "python_function", "ts": 1, "dur": 1, %[2]s}, ` +
			`%[1]s, %[1]s], "schemaVersion": 1}`
	)
	for member, isEventKept := range map[string]bool{
		`"name": "torch\cuda\__init__.py(219): init"`:              true,
		"\"name\": \"config.py(0): \x01\xff\n\"":                   true,
		`"args": {"Process Group Description": , "grid": [inf],},`: true,
		`"name": "{"device": "cpu", "dtype": "float32"}(12): run"`: false,
		`"args": {"Concrete Inputs": ["say "hi", ""]}`:             false,
		`"name": "one " quote"`:                                    false,
		`"args": {"grid": [1, 2}`:                                  false,
		`"dur": null`:                                              false,
		`"ts": 1e300`:                                              false,
	} {
		var wantCount int64 = 4
		var warningIDs []string
		if !isEventKept {
			wantCount = 3
			warningIDs = []string{"malformed-events"}
		}
		for _, chunkSize := range []int{5, 90, defaultChunkSize} {
			reader := mustImport(t, fmt.Appendf(nil, file, kernel, member), chunkSize, warningIDs...)
			wantEqual(t, "events with "+member, reader.Len(), wantCount)
		}
	}
}

func TestHoleOfZerosCostsOnlyTheEventsThatItTouches(t *testing.T) {
	t.Parallel()
	run := synthetic.NewRun(6, 4)
	text, eventEnds := run.Kineto(0, synthetic.Styles[1])
	random := rand.New(rand.NewPCG(2, 0))
	for range 60 {
		holeStart := eventEnds[0] + random.IntN(len(text)/2)
		holeEnd := holeStart + 1 + random.IntN(1500)
		damaged := slices.Concat(text[:holeStart], make([]byte, holeEnd-holeStart), text[holeEnd:])
		got := testenv.AllEvents(t, mustImport(t, damaged, 50+random.IntN(3000), "malformed-events"))
		for i, e := range run.Events {
			previousEnd, end := eventEnds[max(i-1, 0)], eventEnds[i]
			// An event may go either way if the hole ends in the separator before it.
			isTouched := end > holeStart && previousEnd < holeEnd-2
			isSpared := end <= holeStart || previousEnd > holeEnd
			isKept := slices.Contains(got, e)
			if isTouched && isKept {
				t.Fatalf("event %d was kept, though the hole from %d to %d touches it", i, holeStart, holeEnd)
			}
			if isSpared && !isKept {
				t.Fatalf("event %d was lost, though the hole from %d to %d spares it", i, holeStart, holeEnd)
			}
		}
	}
}

func TestEventThatNeverEndsCostsOnlyItself(t *testing.T) {
	t.Parallel()
	const (
		kernel     = `{"ph": "X", "cat": "kernel", "ts": 1, "dur": 2}`
		beforeName = `{"traceEvents": [` + kernel + `, {"name": "`
		trailer    = `], "distributedInfo": {"rank": 5}}`
		hugeBytes  = 25 << 20
		chunkSize  = 6 << 20
	)
	hugeName := beforeName + strings.Repeat("x", hugeBytes) + `"}, ` + kernel + trailer
	reader := mustImport(t, []byte(hugeName), chunkSize, "malformed-events")
	wantEqual(t, "events around a huge one", reader.Len(), 2)

	reader = mustImport(t, append([]byte(beforeName), make([]byte, hugeBytes)...), chunkSize, "damaged-input")
	wantEqual(t, "events before a tail of zeros", reader.Len(), 1)

	lastIsMalformed := beforeName + `a"b", "args": {"list": [{}]}}` + trailer
	reader = mustImport(t, []byte(lastIsMalformed), defaultChunkSize, "malformed-events")
	wantEqual(t, "rank after a malformed last event", reader.Workers()[0].Rank, trace.Some(5))
}

func TestFlowIsSkippedWholeWhateverItHolds(t *testing.T) {
	t.Parallel()
	for _, members := range []string{`"id": 1`, `"name": "}"`, `"name": "\"}"`, `"args": {"a": {}}, "id": 1`} {
		text := `{"traceEvents": [{"ph": "s", ` + members + `}, {"ph": "X", "cat": "kernel", "ts": 1, "dur": 2}]}`
		wantEqual(t, "events after a flow with "+members, mustImport(t, []byte(text), defaultChunkSize).Len(), 1)
	}
}

func TestEachDeviceOfAProcessIsAWorker(t *testing.T) {
	t.Parallel()
	const text = `{"traceEvents": [
		{"ph": "X", "cat": "kernel", "name": "a", "ts": 1, "dur": 1, "args": {"device": 5}},
		{"ph": "X", "cat": "kernel", "name": "b", "ts": 2, "dur": 1, "args": {"device": 2}},
		{"ph": "X", "cat": "cpu_op", "name": "c", "ts": 3, "dur": 1}], "baseTimeNanoseconds": 7}`
	reader := mustImport(t, []byte(text), defaultChunkSize)
	workers := reader.Workers()
	if len(workers) != 2 {
		t.Fatalf("got %d workers, want 2", len(workers))
	}
	wantEqual(t, "first worker's device", workers[0].Device, trace.Some(5))
	wantEqual(t, "second worker's device", workers[1].Device, trace.Some(2))
	wantEqual(t, "second worker's process", workers[1].SharesProcessWith, trace.Some(0))
	events := testenv.AllEvents(t, reader)
	for i, want := range []int32{0, 1, 0} {
		wantEqual(t, "worker of "+events[i].Name, events[i].Worker, want)
	}
	wantEqual(t, "start of b", events[1].Start, 2007)
}

func TestNumbersInTheHeaderMayBeFloatsOrStrings(t *testing.T) {
	t.Parallel()
	const text = `{"distributedInfo": {"rank": 3.0, "world_size": "4"},
		"deviceProperties": [{"id": "0", "name": "a"}, {"id": 1.0, "name": "b"}],
		"traceEvents": [{"ph": "X", "cat": "kernel", "ts": 1, "dur": 1, "args": {"device": "1"}}]}`
	w := mustImport(t, []byte(text), defaultChunkSize).Workers()[0]
	wantEqual(t, "rank", w.Rank, trace.Some(3))
	wantEqual(t, "world size", w.WorldSize, trace.Some(4))
	wantEqual(t, "device name", w.DeviceName, "b")
}

func TestOtherFilesAreRefusedWithTheirCause(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ text, cause string }{
		{"name,duration\n", "unknown format"},
		{`{"ranks": []}`, "unknown format"},
		{`[{"ph": "X", "cat": "cpu_op"}]`, "unknown format"},
		{`{"traceEvents": [{"ph": "X", "cat": "0", "ts": 1, "dur": 1}]}`, "unknown format"},
		{`{"schemaVersion": 2, "traceEvents": []}`, "version 2 is newer"},
		{`{"traceEvents": [], "schemaVersion": 2}`, "version 2 is newer"},
		{`{"schemaVersion": 1, "deviceProp`, "cut short before its first event"},
		{`{"schemaVersion": 2, "layers": []}`, "unknown format"},
	} {
		_, err := importInChunks(t, []byte(c.text), defaultChunkSize)
		if err == nil || !strings.Contains(err.Error(), c.cause) {
			t.Errorf("%s: got the error %v, want one with %q", c.text, err, c.cause)
		}
	}
}

func TestSecondTraceInTheFileIsReported(t *testing.T) {
	t.Parallel()
	mustImport(t, bytes.Repeat(readModernFixture(t), 2), defaultChunkSize, "damaged-input")
}

// FuzzParseEvents checks that any list of events gives attributes that are valid JSON.
func FuzzParseEvents(f *testing.F) {
	text, _ := synthetic.NewRun(1, 1).Kineto(0, synthetic.Styles[0])
	f.Add(text[bytes.IndexByte(text, '[')+1:])
	f.Add([]byte(`{"ph":"C","ts":1,"args":{"a":1}},` +
		`{"ph":"X","cat":"kernel","ts":1,"dur":1,"args":{"Process Group Ranks":"[0, ...]","grid":[1,]}}]`))
	f.Fuzz(func(t *testing.T, events []byte) {
		reader, err := importInChunks(t, append([]byte(`{"schemaVersion": 1, "traceEvents": [`), events...), 64)
		if err != nil {
			return
		}
		for _, e := range testenv.AllEvents(t, reader) {
			if e.Attributes != "" && !json.Valid([]byte(e.Attributes)) {
				t.Fatalf("the attributes are not JSON: %s", e.Attributes)
			}
		}
	})
}
