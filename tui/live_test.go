package tui

import (
	"errors"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/kernelight/kernelight/fixtures/synthetic"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

type shortFeed struct {
	*trace.Rolling
	ended error
}

func (f *shortFeed) HasWorkers() bool { return true }
func (f *shortFeed) Err() error       { return f.ended }

func TestLiveFollowsPausesAndStaysBounded(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	writer, err := trace.NewRolling(trace.RollingOptions{MaxAge: time.Hour, MaxEvents: 5})
	testenv.Must(t, err)
	feed, second := &shortFeed{Rolling: writer}, int64(0)
	s := browse(t, 80, 24, Options{Live: feed}).shows("Waiting for events", "LIVE")
	pass := func(seconds int) *session {
		for range seconds {
			second++
			testenv.Must(
				t,
				writer.Write(
					testenv.Batch(
						trace.Event{
							Kind:     trace.Kernel,
							Name:     fmt.Sprintf("kernel_%02d", second),
							Start:    synthetic.Base + second*1e9,
							Duration: 1e9,
						},
					),
				),
			)
			testenv.Must(t, writer.Snapshot().Close())
			s.tick(time.Now().Add(time.Hour))
			s.settle()
		}
		return s
	}
	pass(3).shows("kernel_03")
	pass(5).shows("kernel_08", "5.00 s").keys("A A").shows("kernel_06", "PAUSED")
	pass(9).shows("kernel_06").keys(".").shows("1 s, at ").keys("space")
	pass(1).shows("kernel_18", "LIVE")
	if files, _ := filepath.Glob(filepath.Join(dir, "*/events/*")); len(files) != 5 {
		t.Errorf("it keeps %d segments", len(files))
	}
	feed.ended = errors.New("the workers have exited")
	pass(1).shows("ENDED", "the workers have exited", "kernel_19").keys("0").shows("kernel_15")
}
