package profiler

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/kernelight/kernelight/collector/internal/sink/sinktest"
	"github.com/kernelight/kernelight/fixtures/mockengine"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/internal/engines"
)

var fastTiming = timing{
	filePoll:    5 * time.Millisecond,
	stepPoll:    5 * time.Millisecond,
	settle:      50 * time.Millisecond,
	firstFile:   200 * time.Millisecond,
	lateRank:    50 * time.Millisecond,
	stopBackoff: time.Millisecond,
	undoStart:   defaultTiming.undoStart,
}

// slowExport is longer than fastTiming waits for an export that the engine has confirmed.
const slowExport = time.Second

const noLimit = -1

var stoppedOnce = mockengine.State{Starts: 1, Stops: 1}

// startOn starts a profile of a mock, with fastTiming.
func startOn(t *testing.T, mock *mockengine.Server, options Options) (*Profile, error) {
	options.URL = mock.URL
	options.ProfileDirectory = mock.Directory()
	return startWithTiming(t.Context(), options, false, fastTiming)
}

// wantBothRanks runs a profile until it ends, and checks that it gives two ranks with events, and the warnings.
func wantBothRanks(window context.Context, t *testing.T, profile *Profile, wantWarnings ...string) {
	t.Helper()
	var got sinktest.Memory
	testenv.Must(t, profile.Run(t.Context(), window, &got, func() {}))
	ranksWithEvents := map[int32]bool{}
	for _, e := range got.Events() {
		ranksWithEvents[e.Worker] = true
	}
	if len(got.Workers()) != 2 || len(ranksWithEvents) != 2 {
		t.Errorf("got %d ranks, of which %d have events; want 2 and 2", len(got.Workers()), len(ranksWithEvents))
	}
	var warnings []string
	for _, w := range got.Warnings() {
		warnings = append(warnings, w.ID)
	}
	if !slices.Equal(warnings, wantWarnings) {
		t.Errorf("got the warnings %v, want %v", got.Warnings(), wantWarnings)
	}
}

// endedWindow returns a window that is over already.
func endedWindow() context.Context {
	window, cancel := context.WithCancel(context.Background())
	cancel()
	return window
}

// wantError checks that an error has each of the phrases.
func wantError(t *testing.T, err error, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(fmt.Sprint(err), phrase) {
			t.Errorf("got the error %v, want one with %q", err, phrase)
		}
	}
}

func TestAVLLMThatFailsItsStartIsStopped(t *testing.T) {
	t.Parallel()
	config := mockengine.Small(t, engines.VLLM)
	config.FrontendFailsAt = "/start_profile"
	mock := mockengine.Start(t, config)
	_, err := startOn(t, mock, Options{})
	wantError(t, err, "500", "it was stopped again", "ignore_frontend=true")
	mock.WantState(stoppedOnce)
}

func TestAStartWhoseAnswerIsLostIsStopped(t *testing.T) {
	t.Parallel()
	mock := mockengine.Start(t, mockengine.Config{Engine: engines.SGLang, StartTimesOutAtProxy: true})
	_, err := startOn(t, mock, Options{})
	wantError(t, err, "504")
	mock.WantState(stoppedOnce)
}

func TestSomeoneElsesProfileIsNotStopped(t *testing.T) {
	t.Parallel()
	for _, engine := range []string{engines.VLLM, engines.SGLang} {
		mock := mockengine.Start(t, mockengine.Small(t, engine))
		// Any parallel test that closes its server also closes the default client's connections.
		otherClient := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
		response, err := otherClient.Post(mock.URL+"/start_profile", "", nil)
		testenv.Must(t, err)
		testenv.Must(t, response.Body.Close())
		_, err = startOn(t, mock, Options{})
		wantError(t, err, "may be running already")
		mock.WantState(mockengine.State{Starts: 1, Profiling: true})
	}
}

func TestASlowOrFaultyStopStillGivesEveryRank(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		config       mockengine.Config
		wantWarnings []string
	}{
		"vLLM fails the stop, and exports later": {
			mockengine.Config{Engine: engines.VLLM, FrontendFailsAt: "/stop_profile", ExportDelay: slowExport},
			[]string{"profiler-not-stopped"},
		},
		"a proxy loses two stops": {config: mockengine.Config{Engine: engines.VLLM, LostStops: 2}},
		"SGLang's second stage exports later": {
			config: mockengine.Config{Engine: engines.SGLang, ExportDelay: slowExport},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c.config.Profiles = mockengine.Small(t, c.config.Engine).Profiles
			mock := mockengine.Start(t, c.config)
			profile, err := startOn(t, mock, Options{})
			testenv.Must(t, err)
			wantBothRanks(endedWindow(), t, profile, c.wantWarnings...)
			mock.WantState(stoppedOnce)
		})
	}
}

func TestVLLMIsStoppedAtItsStepLimitOverTheConnectionThatStartedIt(t *testing.T) {
	t.Parallel()
	mock := mockengine.Start(t, mockengine.Small(t, engines.VLLM))
	profile, err := startOn(t, mock, Options{MaxTime: noLimit})
	testenv.Must(t, err)
	wantBothRanks(t.Context(), t, profile)
	mock.WantState(stoppedOnce)
	if clients := mock.Clients(); clients[0] != clients[1] {
		t.Errorf("the start came from %s, and the stop from %s", clients[0], clients[1])
	}
	if body := mock.StartBody(); body != "" {
		t.Errorf("vLLM was sent %s, and would export within a step", body)
	}
}

func TestSGLangStopsAtItsStepLimitByItself(t *testing.T) {
	t.Parallel()
	mock := mockengine.Start(t, mockengine.Small(t, engines.SGLang))
	profile, err := startOn(t, mock, Options{MaxTime: noLimit})
	testenv.Must(t, err)
	mock.ReachStepLimit()
	wantBothRanks(t.Context(), t, profile)
	mock.WantState(mockengine.State{Starts: 1})
	if got := gjson.Get(mock.StartBody(), "num_steps").Int(); got != 200 {
		t.Errorf("num_steps is %d, want 200", got)
	}
}

func TestALongCaptureEndsAtTheTimeLimit(t *testing.T) {
	t.Parallel()
	mock := mockengine.Start(t, mockengine.Small(t, engines.SGLang))
	profile, err := startOn(t, mock, Options{MaxSteps: noLimit, MaxTime: 20 * time.Millisecond})
	testenv.Must(t, err)
	wantBothRanks(t.Context(), t, profile)
	mock.WantState(stoppedOnce)
	if gjson.Get(mock.StartBody(), "num_steps").Exists() {
		t.Errorf("with no limit on steps, SGLang was sent %s", mock.StartBody())
	}
}
