package recorder_test

import (
	"fmt"

	"github.com/kernelight/kernelight/collector/recorder"
)

// An engine starts one recorder, prepares its labels, and wraps its work in Begin and End.
func Example() {
	r, err := recorder.Start(recorder.Worker{Engine: "my-engine", Rank: new(0), DeviceType: "cpu"})
	if err != nil {
		r = new(recorder.Recorder) // The engine runs on, but cannot be recorded.
	}
	defer r.Close()
	stepLabel := r.Label(recorder.Step, "step")
	copyLabel := r.Label(recorder.Memcpy, "copy weights")
	decode := recorder.Details{Attributes: []byte(`{"phase":"decode"}`)}

	stepBegan := r.Begin()
	began := r.Begin()
	copied := copy(make([]byte, 4096), make([]byte, 4096))
	r.EndWith(began, copyLabel, recorder.Details{Bytes: int64(copied)})
	r.EndWith(stepBegan, stepLabel, decode)

	fmt.Println("recording:", r.Recording())
	// Output: recording: false
}
