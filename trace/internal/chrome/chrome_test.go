package chrome_test

import (
	"testing"

	"github.com/kernelight/kernelight/fixtures/importtest"
)

func TestEveryKindOfRangeIsReadFromAnUnclosedArray(t *testing.T) {
	t.Parallel()
	got := importtest.Import(t, importtest.File(t, `[
		{"ph":"E","pid":7,"tid":1,"ts":0},
		{"ph":"B","name":"ProfilerStep#3","pid":7,"tid":1,"ts":1},
		{"ph":"B","name":"inner","pid":7,"tid":1,"ts":2.5},
		{"ph":"b","cat":"request","name":"chat","id":"0x1","pid":7,"tid":1,"ts":3,
			"args":{"attributes":{"id": "a"}}},
		{"ph":"B","name":"unended","pid":7,"tid":2,"ts":3},
		{"ph":"E","pid":7,"tid":1,"ts":4},
		{"ph":"X","cat":"model,Kernel","name":"ncclKernel_AllReduce","pid":7,"tid":9,"ts":5,"dur":1,
			"args":{"device":2,"bytes":64}},
		{"ph":"C","name":"queue","pid":7,"ts":6,"args":{"depth":4}},
		{"ph":"e","cat":"request","id":"0x1","pid":7,"tid":2,"ts":8},
		{"ph":"E","pid":7,"tid":1,"ts":9},`))
	got.WantEvents(`
		w0 step ProfilerStep#3 1000+8000 thread=1 sequence=3
		w0 annotation inner 2500+1500 thread=1
		w0 request chat 3000+5000 attributes={"id":"a"}
		w0 collective ncclKernel_AllReduce 5000+1000 device=2 stream=9 bytes=64
		w0 counter queue depth 6000+0 value=4`)
	got.WantWorkers("w0 chrome-json pid=7 device=2")
	got.WantWarning("skipped-input", "1 range(s) that never end")
}

func TestTrackNamesMarkDeviceWorkEvenIfTheyComeLast(t *testing.T) {
	t.Parallel()
	got := importtest.Import(t, importtest.File(t, `{"traceEvents":[
		{"ph":"X","name":"train","pid":701,"tid":5,"ts":1,"dur":9},
		{"ph":"X","name":"fusion_1","pid":1,"tid":3,"ts":2,"dur":1,"args":{"correlation_id":"12"}},
		{"ph":"X","name":"jit_step","pid":1,"tid":4,"ts":2,"dur":2},
		{"ph":"X","name":"MemcpyH2D","pid":2,"tid":3,"ts":3,"dur":1},
		{"ph":"M","name":"process_name","pid":701,"args":{"name":"/host:CPU"}},
		{"ph":"M","name":"process_name","pid":1,"args":{"name":"/device:GPU:0"}},
		{"ph":"M","name":"process_name","pid":2,"args":{"name":"/device:GPU:1"}},
		{"ph":"M","name":"thread_name","pid":1,"tid":3,"args":{"name":"Stream #14(Compute)"}},
		{"ph":"M","name":"thread_name","pid":1,"tid":4,"args":{"name":"XLA Modules"}}]}`))
	got.WantEvents(`
		w0 annotation train 1000+9000 thread=5
		w0 kernel fusion_1 2000+1000 device=0 stream=14 correlation=12
		w0 annotation jit_step 2000+2000 device=0 stream=4
		w1 memcpy MemcpyH2D 3000+1000 device=1 stream=3`)
	got.WantWorkers("w0 chrome-json pid=701 device=0\nw1 chrome-json pid=701 device=1 shares=0")
}

func TestEachRankIsAProcessAndABrowsersGPUProcessIsNoDevice(t *testing.T) {
	t.Parallel()
	importtest.Import(t, importtest.File(t, `[
		{"ph":"X","cat":"kernel","name":"k","pid":"rank 3 (GPU 1)","tid":"stream 7","ts":1,"dur":1},
		{"ph":"X","cat":"kernel","name":"k","pid":"rank 4 (GPU 2)","tid":"stream 7","ts":2,"dur":1},
		{"ph":"X","cat":"gpu","name":"Flush","pid":"GPU Process","tid":1,"ts":3,"dur":1}]`)).
		WantWorkers("w0 chrome-json rank=3 device=1\nw1 chrome-json rank=4 device=2\nw2 chrome-json")
}

func TestTruncatedFilesAndOtherJSONAreReported(t *testing.T) {
	t.Parallel()
	const event = `{"ph":"X","name":"a","pid":1,"tid":1,"ts":1,"dur":1}`
	importtest.Import(t, importtest.File(t, "["+event+","+event[:20]), "truncated-input")
	importtest.Import(t, importtest.File(t, `{"traceEvents":[`+event), "truncated-input")
	importtest.WantImportError(t, importtest.File(t, `[{"ph": 7.2, "sample": "river"}]`), "unknown format")
	importtest.WantImportError(t, importtest.File(t, `[{"ph":"M","name":"process_name","pid":1}]`), "no whole range")
	importtest.WantImportError(t, importtest.File(t, " \n"), "empty")
}

func TestAttributesThatMayHoldAPromptAreLeftOut(t *testing.T) {
	t.Parallel()
	const attributes = `{"id":"a","gen_ai.prompt":"my secret","prompt_token_ids":[1,2],` +
		`"http":{"key":"k"},"prompt_tokens":2}`
	file := importtest.File(t, `[{"ph":"X","cat":"request","name":"r","tid":1,"ts":1,"dur":1,`+
		`"args":{"attributes":`+attributes+`}}]`)
	importtest.Import(t, file).WantEvents(`w0 request r 1000+1000 thread=1 attributes={"id":"a","prompt_tokens":2}`)
}
