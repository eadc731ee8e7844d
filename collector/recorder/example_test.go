package recorder_test

import (
	"fmt"

	"github.com/kernelight/kernelight/collector/recorder"
)

func Example() {
	r, err := recorder.Start(recorder.Worker{Engine: "my-engine", Rank: new(0), DeviceType: "cpu"})
	if err != nil {
		r = new(recorder.Recorder) // serve on, unrecordable
	}
	defer r.Close()
	step, copyLabel := r.Label(recorder.Step, "step"), r.Label(recorder.Memcpy, "copy weights")
	decode := recorder.Details{Attributes: []byte(`{"phase":"decode"}`)}

	stepBegan := r.Begin()
	began := r.Begin()
	copied := copy(make([]byte, 4096), make([]byte, 4096))
	r.EndWith(began, copyLabel, recorder.Details{Bytes: int64(copied)})
	r.EndWith(stepBegan, step, decode)

	fmt.Println("recording:", r.Recording())
	// Output: recording: false
}
