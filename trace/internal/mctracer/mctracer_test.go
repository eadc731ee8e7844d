package mctracer_test

import (
	"testing"

	"github.com/kernelight/kernelight/fixtures/importtest"
)

// unclosedFile is an mcTracer file without its closing brackets.
const unclosedFile = `{"traceEvents": [
{"args":{"name":"C550","version":"0.0.1"},"cat":"__metadata","ph":"M","name":"process_name","pid":2}
,{"args":{"co_id":5,"process_id":40,"thread_id":41},
  "ph":"X","ts":1790000000000000001,"dur":30,"name":"mcLaunchKernel","pid":1,"tid":41}
,{"ph":"s","id":9,"ts":1790000000000000001,"name":"Launch","pid":1,"cat":"Launch","tid":41}
,{"args":{"block":{"x":64,"y":2,"z":1},"co_id":5,"device_id":3,"grid":{"x":7,"y":1,"z":1},"queue_id":2,
  "name":"_Z4gemmv","mem":{"dynamic_shared":512,"registers_per_thread":40,"static_shared":16}},
  "ph":"X","ts":1790000000000000050,"dur":1500,"name":"gemm()","pid":2,"cat":"0","tid":1024}
`

func TestFileIsReadInNanosecondsHoweverItEnds(t *testing.T) {
	t.Parallel()
	for ending, warningIDs := range map[string][]string{
		"]}":            nil,
		"":              nil,
		",":             nil,
		"]":             nil,
		`,{"args":{"co`: {"truncated-input"},
	} {
		got := importtest.Import(t, importtest.File(t, unclosedFile+ending), warningIDs...)
		got.WantEvents(`
			w0 launch mcLaunchKernel 1790000000000000001+30 thread=41 correlation=5
			w0 kernel gemm() 1790000000000000050+1500 device=3 stream=2 correlation=5
				 attributes={"grid":[7,1,1],"block":[64,2,1],"registers":40,"shared_bytes":528}`)
		got.WantWorkers("w0 mctracer-json pid=40 device=3 model=C550")
	}
}
