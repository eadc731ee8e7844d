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
	"github.com/kernelight/kernelight/trace/internal/intake"
)

const defaultChunkSize = 1 << 20

func read(t *testing.T, content []byte, chunkSize int) (*trace.Reader, error) {
	t.Helper()
	reader, err := trace.Temporary(func(w *trace.Writer) error {
		in := &intake.Input{Path: testenv.WriteFile(t, t.TempDir(), "in.json", content)}
		defer in.Close()
		source, err := recognise(t.Context(), in)
		if source == nil || err != nil {
			return cmp.Or(err, intake.ErrUnknownFormat)
		}
		source.(*file).list.ChunkSize = chunkSize
		target := &intake.Target{Writer: w, Classifier: kernelclass.NewClassifier(), Path: "in.json", IDStride: 1}
		err = source.Import(t.Context(), target)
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

func mustRead(t *testing.T, content []byte, chunkSize int, warnings ...string) *trace.Reader {
	t.Helper()
	reader, err := read(t, content, chunkSize)
	testenv.Must(t, err)
	if !slices.Equal(testenv.WarningIDs(reader), warnings) {
		t.Fatalf("chunks of %d: warnings = %v, want %v", chunkSize, reader.Warnings(), warnings)
	}
	return reader
}

func fixture(t *testing.T, name string) []byte {
	t.Helper()
	content, err := os.ReadFile(testenv.Fixture("kineto/" + name))
	testenv.Must(t, err)
	return content
}

func gzipped(t *testing.T, content []byte, level int) []byte {
	t.Helper()
	var packed bytes.Buffer
	writer, err := gzip.NewWriterLevel(&packed, level)
	testenv.Must(t, err)
	_, err = writer.Write(content)
	testenv.Must(t, err)
	testenv.Must(t, writer.Close())
	return packed.Bytes()
}

func TestEveryFieldOfAModernFile(t *testing.T) {
	reader := mustRead(t, fixture(t, "modern.json"), defaultChunkSize)
	const base = 1767189312000000000
	some, thread := trace.Some, trace.Some(500)
	testenv.SameEvents(t, testenv.AllEvents(t, reader), testenv.Sorted([]trace.Event{
		{Kind: trace.Overhead, Name: "Activity Buffer Request", Start: base + 5000, Duration: 2000},
		{
			Kind:     trace.Step,
			Name:     "ProfilerStep#7",
			Start:    base + 10_000,
			Duration: 190_000,
			Thread:   thread,
			Operator: some(1),
			Sequence: some(7),
		},
		{
			Kind:       trace.Step,
			Name:       "step[DECODE bs=4]",
			Start:      base + 20_000,
			Duration:   100_000,
			Thread:     thread,
			Operator:   some(2),
			Attributes: `{"phase":"decode"}`,
		},
		{
			Kind:     trace.PythonFrame,
			Name:     "model.py(12): forward",
			Start:    base + 21_000,
			Duration: 90_000,
			Thread:   thread,
		},
		{
			Kind:       trace.Operator,
			Name:       "aten::mm",
			Start:      base + 30_000,
			Duration:   20_000,
			Thread:     thread,
			Operator:   some(3),
			Attributes: `{"shapes":[[4,64],[64,64]],"dtypes":["float","float"]}`,
		},
		{
			Kind:   trace.Counter,
			Name:   "device_memory_allocated_bytes",
			Start:  base + 31_000,
			Device: some(0),
			Value:  2048,
		},
		{Kind: trace.Counter, Name: "power watts", Start: base + 32_000, Value: 310.5},
		{
			Kind:        trace.Launch,
			Name:        "cudaLaunchKernel",
			Start:       base + 35_000,
			Duration:    5000,
			Thread:      thread,
			Operator:    some(3),
			Correlation: some(101),
		},
		{
			Kind:     trace.Operator,
			Name:     "record_param_comms",
			Start:    base + 60_000,
			Duration: 20_000,
			Thread:   thread,
			Operator: some(4),
		},
		{
			Kind:        trace.Launch,
			Name:        "cuLaunchKernelEx",
			Start:       base + 65_000,
			Duration:    5000,
			Thread:      thread,
			Operator:    some(4),
			Correlation: some(102),
		},
		{
			Kind:     trace.Operator,
			Name:     "aten::copy_",
			Start:    base + 130_000,
			Duration: 20_000,
			Thread:   thread,
			Operator: some(5),
		},
		{
			Kind:     trace.Annotation,
			Name:     "step[DECODE bs=4]",
			Start:    base + 300_000,
			Duration: 60_000,
			Device:   some(0),
			Stream:   some(7),
			Operator: some(2),
		},
		{
			Kind:        trace.Kernel,
			Name:        "void blas::gemm<float, 64>(float const*, float*)",
			Start:       base + 300_001,
			Duration:    40_500,
			Device:      some(0),
			Stream:      some(7),
			Correlation: some(101),
			Operator:    some(3),
			Attributes:  `{"grid":[2,1,1],"block":[128,1,1],"registers":64,"shared_bytes":1024}`,
		},
		{
			Kind:     trace.Collective,
			Name:     "ncclDevKernel_AllReduce_Sum_bf16_RING_LL(ncclDevKernelArgsStorage<4096ul>)",
			Start:    base + 330_000,
			Duration: 30_000,
			Device: some(
				0,
			),
			Stream:      some(20),
			Correlation: some(102),
			Operator:    some(4),
			Bytes:       some(512),
			Sequence:    some(9),
			Attributes:  `{"collective":"allreduce","dtype":"BFloat16","group":"2","group_size":4,"group_ranks":[0,1,2,3]}`,
		},
		{
			Kind: trace.Memcpy, Name: "Memcpy DtoH (Device -> Pinned)", Start: base + 355_000, Duration: 10_000,
			Device: some(0), Stream: some(7), Correlation: some(103), Operator: some(5), Bytes: some(32),
		},
		{
			Kind:        trace.Memset,
			Name:        "Memset (Device)",
			Start:       base + 399_000,
			Duration:    1000,
			Device:      some(0),
			Stream:      some(7),
			Correlation: some(104),
		},
		{
			Kind:        trace.Sync,
			Name:        "Stream Sync",
			Start:       base + 400_000,
			Duration:    80_000,
			Device:      some(0),
			Stream:      some(7),
			Correlation: some(105),
		},
	}))
	w := reader.Workers()[0]
	got := fmt.Sprint(w.Host, " ", w.PID, w.Rank, w.WorldSize, w.Device, " ", w.DeviceName, " ", w.Versions)
	if want := "n41 500 3 4 0 Example GPU map[cuda_runtime:12090 nccl:2.27.3]"; got != want {
		t.Errorf("worker = %s, want %s", got, want)
	}
}

func TestAnyLayoutAndAnyChunkingGiveTheSameEvents(t *testing.T) {
	for seed := range uint64(4) {
		run := synthetic.NewRun(seed, 6)
		for _, style := range synthetic.Styles {
			text, _ := run.Kineto(0, style)
			for _, chunkSize := range []int{7, 190, 1500, defaultChunkSize} {
				testenv.SameEvents(
					t,
					testenv.AllEvents(t, mustRead(t, text, chunkSize)),
					testenv.Sorted(slices.Clone(run.Events)),
				)
			}
		}
	}
}

func TestACutKeepsExactlyTheWholeEventsBeforeIt(t *testing.T) {
	run := synthetic.NewRun(5, 3)
	text, ends := run.Kineto(0, synthetic.Styles[2])
	// Stored without compression, a cut in the gzip stream falls at a known place in the text.
	packed := gzipped(t, text, gzip.NoCompression)
	packedStart := bytes.Index(packed, text[:20])
	random := rand.New(rand.NewPCG(1, 0))
	cuts := []int{ends[0] - 1, ends[0], ends[0] + 1, ends[len(ends)-1], len(text) - 1}
	for range 60 {
		cuts = append(cuts, ends[0]+random.IntN(len(text)-ends[0]))
	}
	for _, cut := range cuts {
		whole, _ := slices.BinarySearch(ends, cut+1)
		for _, content := range [][]byte{text[:cut], packed[:packedStart+cut]} {
			reader := mustRead(t, content, 50+random.IntN(2000), "truncated-input")
			testenv.SameEvents(t, testenv.AllEvents(t, reader), testenv.Sorted(slices.Clone(run.Events[:whole])))
		}
	}
}

func TestAWrongGzipChecksumIsReported(t *testing.T) {
	packed := gzipped(t, fixture(t, "modern.json"), gzip.BestSpeed)
	packed[len(packed)-6] ^= 1
	mustRead(t, packed, defaultChunkSize, "damaged-input")
}

func TestInvalidJSONThatPyTorchWritesCostsAtMostItsEvent(t *testing.T) {
	const kernel = `{"ph": "X", "cat": "kernel", "name": "k", "ts": 1, "dur": 2}`
	for odd, kept := range map[string]bool{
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
		text := fmt.Sprintf(
			`{"traceEvents": [%[1]s, {"ph": "X", "cat": "python_function", "ts": 1, "dur": 1, %[2]s}, %[1]s, %[1]s], "schemaVersion": 1}`,
			kernel,
			odd,
		)
		want, warnings := int64(4), []string(nil)
		if !kept {
			want, warnings = 3, []string{"malformed-events"}
		}
		for _, chunkSize := range []int{5, 90, defaultChunkSize} {
			if got := mustRead(t, []byte(text), chunkSize, warnings...).Len(); got != want {
				t.Errorf("%s: %d events, want %d", odd, got, want)
			}
		}
	}
}

func TestAHoleOfZerosCostsOnlyTheEventsThatItTouches(t *testing.T) {
	run := synthetic.NewRun(6, 4)
	text, ends := run.Kineto(0, synthetic.Styles[1])
	random := rand.New(rand.NewPCG(2, 0))
	for range 60 {
		from := ends[0] + random.IntN(len(text)/2)
		to := from + 1 + random.IntN(1500)
		holed := slices.Concat(text[:from], make([]byte, to-from), text[to:])
		got := testenv.AllEvents(t, mustRead(t, holed, 50+random.IntN(3000), "malformed-events"))
		for i, e := range run.Events {
			touched, spared := ends[i] > from && ends[max(i-1, 0)] < to-2, ends[i] <= from || ends[max(i-1, 0)] > to
			if kept := slices.Contains(got, e); touched && kept || spared && !kept {
				t.Fatalf("hole %d-%d: event %d, which ends at %d: kept = %v", from, to, i, ends[i], kept)
			}
		}
	}
}

func TestAnEventThatNeverEndsCostsOnlyItself(t *testing.T) {
	const kernel = `{"ph": "X", "cat": "kernel", "ts": 1, "dur": 2}`
	head, tail := `{"traceEvents": [`+kernel+`, {"name": "`, `"}, `+kernel+`], "distributedInfo": {"rank": 5}}`
	if reader := mustRead(
		t,
		[]byte(head+strings.Repeat("x", 25<<20)+tail),
		6<<20,
		"malformed-events",
	); reader.Len() != 2 {
		t.Errorf("kept %d events around a huge one", reader.Len())
	}
	if reader := mustRead(t, append([]byte(head), make([]byte, 25<<20)...), 6<<20, "damaged-input"); reader.Len() != 1 {
		t.Errorf("kept %d events before a tail of zeros", reader.Len())
	}
	lastIsBad := head + `a"b", "args": {"list": [{}]}}], "distributedInfo": {"rank": 5}}`
	if rank := mustRead(t, []byte(lastIsBad), defaultChunkSize, "malformed-events").Workers()[0].Rank; rank != trace.Some(
		5,
	) {
		t.Errorf("rank = %v after a malformed last event", rank)
	}
}

func TestAFlowIsSkippedWholeWhateverItHolds(t *testing.T) {
	for _, rest := range []string{`"id": 1`, `"name": "}"`, `"name": "\"}"`, `"args": {"a": {}}, "id": 1`} {
		text := `{"traceEvents": [{"ph": "s", ` + rest + `}, {"ph": "X", "cat": "kernel", "ts": 1, "dur": 2}]}`
		if got := mustRead(t, []byte(text), defaultChunkSize).Len(); got != 1 {
			t.Errorf("%s: %d events", rest, got)
		}
	}
}

func TestEachDeviceOfAProcessIsAWorker(t *testing.T) {
	reader := mustRead(t, []byte(`{"traceEvents": [
		{"ph": "X", "cat": "kernel", "name": "a", "ts": 1, "dur": 1, "args": {"device": 5}},
		{"ph": "X", "cat": "kernel", "name": "b", "ts": 2, "dur": 1, "args": {"device": 2}},
		{"ph": "X", "cat": "cpu_op", "name": "c", "ts": 3, "dur": 1}], "baseTimeNanoseconds": 7}`), defaultChunkSize)
	workers, events := reader.Workers(), testenv.AllEvents(t, reader)
	if len(workers) != 2 || workers[0].Device != trace.Some(5) || workers[1].Device != trace.Some(2) ||
		workers[1].SharesProcessWith != trace.Some(0) {
		t.Errorf("workers = %+v", workers)
	}
	if events[0].Worker != 0 || events[1].Worker != 1 || events[2].Worker != 0 || events[1].Start != 2007 {
		t.Errorf("events = %+v", events)
	}
}

func TestNumbersInTheHeaderMayBeRespelt(t *testing.T) {
	w := mustRead(t, []byte(`{"distributedInfo": {"rank": 3.0, "world_size": "4"}, "deviceProperties": [{"id": "0", "name": "a"}, {"id": 1.0, "name": "b"}],
		"traceEvents": [{"ph": "X", "cat": "kernel", "ts": 1, "dur": 1, "args": {"device": "1"}}]}`), defaultChunkSize).Workers()[0]
	if w.Rank != trace.Some(3) || w.WorldSize != trace.Some(4) || w.DeviceName != "b" {
		t.Errorf("worker = %+v", w)
	}
}

func TestRefusals(t *testing.T) {
	for text, cause := range map[string]string{
		"name,duration\n":                "unknown format",
		`{"ranks": []}`:                  "unknown format",
		`[{"ph": "X", "cat": "cpu_op"}]`: "unknown format",
		`{"traceEvents": [{"ph": "X", "cat": "0", "ts": 1, "dur": 1}]}`: "unknown format",
		`{"schemaVersion": 2, "traceEvents": []}`:                       "version 2 is newer",
		`{"traceEvents": [], "schemaVersion": 2}`:                       "version 2 is newer",
		`{"schemaVersion": 1, "deviceProp`:                              "cut short before its first event",
		`{"schemaVersion": 2, "layers": []}`:                            "unknown format",
	} {
		if _, err := read(t, []byte(text), defaultChunkSize); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%.60s: got %v, want %q", text, err, cause)
		}
	}
}

func TestASecondTraceInTheFileIsNotSilentlyIgnored(t *testing.T) {
	mustRead(t, bytes.Repeat(fixture(t, "modern.json"), 2), defaultChunkSize, "damaged-input")
}

func FuzzParseEvents(f *testing.F) {
	text, _ := synthetic.NewRun(1, 1).Kineto(0, synthetic.Styles[0])
	f.Add(text[bytes.IndexByte(text, '[')+1:])
	f.Add(
		[]byte(
			`{"ph":"C","ts":1,"args":{"a":1}},{"ph":"X","cat":"kernel","ts":1,"dur":1,"args":{"Process Group Ranks":"[0, ...]","grid":[1,]}}]`,
		),
	)
	f.Fuzz(func(t *testing.T, text []byte) {
		reader, err := read(t, append([]byte(`{"schemaVersion": 1, "traceEvents": [`), text...), 64)
		if err != nil {
			return
		}
		for _, e := range testenv.AllEvents(t, reader) {
			if e.Attributes != "" && !json.Valid([]byte(e.Attributes)) {
				t.Fatalf("attributes are not JSON: %s", e.Attributes)
			}
		}
	})
}
