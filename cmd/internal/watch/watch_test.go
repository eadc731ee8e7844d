package watch

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/counter"
)

// runSession runs a session on a simulated clock, with default thresholds and one worker. feed stands in for the
// recording, and the session ends when it returns. check is then given the traces that were saved.
func runSession(t *testing.T, feed func(*session), check func(t *testing.T, saved []SavedTrace)) {
	var saved []SavedTrace
	output := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		options := Options{
			Keep: 30 * time.Second, Stall: 10 * time.Second, Cooldown: 5 * time.Minute,
			SlowStepFactor: 5, MaxDiskBytes: 1e9,
			OnSave: func(s SavedTrace) error {
				saved = append(saved, s)
				return nil
			},
		}
		options.Output = output
		s, err := newSession(t.Context(), options, console.New(io.Discard))
		testenv.Must(t, err)
		defer s.close()
		record := func(context.Context) error {
			s.SetPlace("", nil)
			s.SetWorker(trace.Worker{Rank: trace.Some(0), Host: "n41"})
			feed(s)
			return nil
		}
		testenv.Must(t, s.run(t.Context(), record, func() {}))
	})
	// Saved traces are read with a zstd decoder that all tests share, and synctest allows no such sharing.
	check(t, saved)
}

// writeCounter gives the session one sample of a counter.
func writeCounter(t *testing.T, s *session, name string, value float64) {
	sample := trace.Event{Kind: trace.Counter, Name: name, Start: time.Now().UnixNano(), Value: value}
	testenv.Must(t, s.Write(testenv.Batch(sample)))
}

// runSteps gives the session so many steps of one kernel, each as soon as it has ended.
func runSteps(t *testing.T, s *session, count int, length time.Duration) {
	for range count {
		step := trace.Event{
			Kind:     trace.Step,
			Start:    time.Now().UnixNano(),
			Duration: int64(length),
			Thread:   trace.Some(1),
		}
		kernel := step
		kernel.Kind = trace.Kernel
		time.Sleep(length + time.Microsecond)
		testenv.Must(t, s.Write(testenv.Batch(step, kernel)))
	}
}

// checkReasons checks that traces were saved for exactly the given reasons, in that order.
func checkReasons(t *testing.T, saved []SavedTrace, want ...string) {
	t.Helper()
	var got []string
	for _, s := range saved {
		got = append(got, s.Reason)
	}
	if !slices.Equal(got, want) {
		t.Fatalf("traces were saved for %v, want %v", got, want)
	}
}

func TestAHangIsSavedOnceWithTheTimeBeforeIt(t *testing.T) {
	t.Parallel()
	runSession(t, func(s *session) {
		writeCounter(t, s, string(counter.Running), 2)
		runSteps(t, s, 45, time.Second)
		time.Sleep(time.Minute)
	}, func(t *testing.T, saved []SavedTrace) {
		checkReasons(t, saved, reasonHang)
		kernels := testenv.Events(t, testenv.Open(t, saved[0].Trace), trace.Query{Kinds: []trace.Kind{trace.Kernel}})
		if len(kernels) != 30 {
			t.Errorf("the trace has %d kernels, want the 30 of --keep", len(kernels))
		}
		if got := time.Duration(saved[0].EndNS - saved[0].StartNS).Round(time.Second); got != 42*time.Second {
			t.Errorf("the trace lasts %v, want --keep, --stall and the save delay: 42s", got)
		}
	})
}

func TestASlowStepIsSaved(t *testing.T) {
	t.Parallel()
	runSession(t, func(s *session) {
		runSteps(t, s, 50, 100*time.Millisecond)
		runSteps(t, s, 1, 3*time.Second)
		runSteps(t, s, 80, 100*time.Millisecond)
	}, func(t *testing.T, saved []SavedTrace) {
		checkReasons(t, saved, reasonSlowStep)
		if got := saved[0].Findings[0].Summary; !strings.Contains(got, "took 3.00 s") {
			t.Errorf("got %q, want the step of 3 s", got)
		}
	})
}

func TestAStallIsSavedSoonAfterAMildSlowStep(t *testing.T) {
	t.Parallel()
	runSession(t, func(s *session) {
		for _, length := range []time.Duration{600 * time.Millisecond, 6 * time.Second} {
			runSteps(t, s, 50, 100*time.Millisecond)
			runSteps(t, s, 1, length)
			runSteps(t, s, 80, 100*time.Millisecond)
		}
	}, func(t *testing.T, saved []SavedTrace) {
		checkReasons(t, saved, reasonSlowStep, reasonSlowStep)
		if got := saved[1].Findings[0].Summary; !strings.Contains(got, "took 6.00 s") {
			t.Errorf("got %q, want the step of 6 s", got)
		}
	})
}

func TestAStallSharesATraceWithASlowStepThatIsWaiting(t *testing.T) {
	t.Parallel()
	runSession(t, func(s *session) {
		runSteps(t, s, 50, 100*time.Millisecond)
		s.Log("server.log", []byte("torch.OutOfMemoryError: CUDA out of memory.\n")) // The next save must wait 10 s.
		runSteps(t, s, 30, 100*time.Millisecond)
		runSteps(t, s, 1, 600*time.Millisecond)
		runSteps(t, s, 30, 100*time.Millisecond)
		runSteps(t, s, 1, 2*time.Second)
		runSteps(t, s, 80, 100*time.Millisecond)
	}, func(t *testing.T, saved []SavedTrace) {
		checkReasons(t, saved, reasonLog, reasonSlowStep)
		findings := saved[1].Findings
		if len(findings) != 2 {
			t.Fatalf("got the findings %+v, want both steps", findings)
		}
		for i, want := range []string{"took 2.00 s", "took 600 ms"} {
			if got := findings[i].Summary; !strings.Contains(got, want) {
				t.Errorf("finding %d is %q, want it to say %q", i, got, want)
			}
		}
	})
}

func TestAnIdleEngineSavesNothing(t *testing.T) {
	t.Parallel()
	runSession(t, func(s *session) {
		runSteps(t, s, 5, time.Second)
		writeCounter(t, s, string(counter.Running), 0)
		time.Sleep(time.Minute)
	}, func(t *testing.T, saved []SavedTrace) { checkReasons(t, saved) })
}

func TestAnAlarmThatIsWaitingIsSavedAtTheEnd(t *testing.T) {
	t.Parallel()
	runSession(t, func(s *session) {
		runSteps(t, s, 1, time.Second)
		s.Log("server.log", []byte("torch.OutOfMemoryError: CUDA out of memory.\n"))
	}, func(t *testing.T, saved []SavedTrace) { checkReasons(t, saved, reasonLog) })
}

func TestCountersAreServedUntilTheyAreStale(t *testing.T) {
	t.Parallel()
	const labels = `device="",host="n41",name="%s",rank="0",replica="",role="",unit=""`
	series := []string{
		`kernelight_engine_requests_running{host="n41",replica="",role=""} 2`,
		`kernelight_counter{` + strings.Replace(labels, "%s", "Fan speed", 1) + `} 900`,
		`kernelight_counter_total{` + strings.Replace(labels, "%s", "evictions_total", 1) + `} 7`,
	}
	var fresh, stale string
	scrape := func(s *session) string {
		reply := httptest.NewRecorder()
		s.routes().ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/metrics", nil))
		return reply.Body.String()
	}
	runSession(t, func(s *session) {
		writeCounter(t, s, string(counter.Running), 2)
		writeCounter(t, s, "Fan speed", 900)
		writeCounter(t, s, "evictions_total", 7)
		fresh = scrape(s)
		time.Sleep(maxSampleAge)
		stale = scrape(s)
	}, func(t *testing.T, _ []SavedTrace) {
		for _, line := range series {
			if !strings.Contains(fresh, line) {
				t.Errorf("got no %s in:\n%s", line, fresh)
			}
			if strings.Contains(stale, line) {
				t.Errorf("got %s after %v, want it left out", line, maxSampleAge)
			}
		}
	})
}
