package rpc

import (
	"context"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

// targetWatcher notes only whether a target is being recorded.
type targetWatcher struct{ isRecording atomic.Bool }

func (*targetWatcher) SetWorker(trace.Worker)             {}
func (*targetWatcher) Write(*trace.Batch) error           { return nil }
func (*targetWatcher) Warn(trace.Warning)                 {}
func (*targetWatcher) Gone(int32)                         {}
func (*targetWatcher) Log(string, []byte)                 {}
func (w *targetWatcher) SetPlace(_ string, failure error) { w.isRecording.Store(failure == nil) }

// watchUntilTerminalFree watches a process through a local agent, and reports whether OnTerminalFree was called.
func watchUntilTerminalFree(t *testing.T, pid int) (wasFreed bool, err error) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var watcher targetWatcher
	connect := ConnectOptions{Program: os.Args[0], OnTerminalFree: func() {
		wasFreed = true
		if !watcher.isRecording.Load() {
			t.Error("the terminal was handed over before the target had begun to record")
		}
		cancel()
	}}
	err = Watch(ctx, Where{}, connect, RecordOptions{PIDs: []int{pid}}, collector.Schedule{Always: true}, &watcher)
	return wasFreed, err
}

func TestWatchHandsOverTheTerminalOnceItRecords(t *testing.T) {
	wasFreed, err := watchUntilTerminalFree(t, os.Getpid())
	testenv.Must(t, err)
	if !wasFreed {
		t.Error("OnTerminalFree was not called, want one call")
	}
}

func TestWatchKeepsTheTerminalIfNothingCanBeRecorded(t *testing.T) {
	const impossiblePID = 1 << 22
	wasFreed, err := watchUntilTerminalFree(t, impossiblePID)
	if err == nil {
		t.Error("got no error, want one about the missing process")
	}
	if wasFreed {
		t.Error("OnTerminalFree was called, want no call")
	}
}
