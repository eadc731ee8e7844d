//go:build integration

package main

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kernelight/kernelight/fixtures/lab"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

// timeSpan is a span of time in nanoseconds since the epoch.
type timeSpan struct{ first, last int64 }

// kernelEndsByHost returns the span in which each host's kernels ended.
func kernelEndsByHost(t *testing.T, path string) map[string]timeSpan {
	t.Helper()
	workers := testenv.Open(t, path).Workers()
	byHost := map[string]timeSpan{}
	for _, event := range eventsOf(t, path, trace.Kernel) {
		host := workers[event.Worker].Host
		end := event.Start + event.Duration
		span, seen := byHost[host]
		if !seen {
			span = timeSpan{end, end}
		}
		byHost[host] = timeSpan{min(span.first, end), max(span.last, end)}
	}
	return byHost
}

// wantWorkerLabels compares the labels of a trace's workers with a list that is joined by commas.
func wantWorkerLabels(t *testing.T, path, want string) {
	t.Helper()
	var labels []string
	for _, rank := range analyzeCompleteness(t, path).Ranks {
		labels = append(labels, rank.Label)
	}
	if got := strings.Join(labels, ", "); got != want {
		t.Errorf("got the workers %s, want %s", got, want)
	}
}

// wantTwoFindings wants a trace to have exactly two findings on what it lacks, both with the id.
func wantTwoFindings(t *testing.T, path, id string) {
	t.Helper()
	if report := analyzeCompleteness(t, path); len(report.Findings) != 2 ||
		!slices.Equal(findingIDs(report), []string{id}) {
		t.Errorf("got the findings %+v, want two of %s", report.Findings, id)
	}
}

// wantMeasuredClock checks a worker's measured clock against its host's true offset.
// A capture that was interrupted must have had waitForSecondClockReading.
func wantMeasuredClock(t *testing.T, worker trace.Worker, trueOffset, maxError time.Duration) {
	t.Helper()
	clock := worker.Clock
	if miss := (time.Duration(clock.OffsetNS) - trueOffset).Abs(); int64(miss) > clock.ErrorNS {
		t.Errorf("%s: got the clock %+v, want %v within its error", worker.Host, clock, trueOffset)
	}
	if trueOffset == 0 && clock.OffsetNS != 0 {
		t.Errorf("%s shares our clock: got the offset %d, want exactly 0", worker.Host, clock.OffsetNS)
	}
	if clock.ErrorNS > int64(maxError) {
		t.Errorf("%s: got an error of %d ns, want at most %v", worker.Host, clock.ErrorNS, maxError)
	}
	if clock.After == nil {
		t.Errorf("%s: its clock was not read again after the capture", worker.Host)
	}
}

func TestSeveralHostsRecordOneWindowOnOneClock(t *testing.T) {
	t.Parallel()
	s := newTestLab(t)
	const skew = 7 * time.Minute
	skews := map[string]time.Duration{"n1": 0, "n2": skew, "n3": 0}
	for name, hostSkew := range skews {
		s.startHost(name, lab.HostOptions{Variables: []string{clockSkewVariable + "=" + hostSkew.String()}})
		s.startEngineOn(name)
	}
	s.startHost("empty", lab.HostOptions{})
	testenv.Must(t, s.Alias("down", unusedPort(t)))

	before := time.Now().UnixNano()
	client, path := s.attachWithVariables([]string{waitForSecondClockReading},
		"--ssh", "n[1-3],down", "--ssh", "empty", "--set", "n[2-3]:role=decode", "--fail-on", "warning")
	client.waitForSteps(path, 6).interrupt()
	client.wantExit(3, "6 workers on 3 of 5 targets", "down: port", "empty: no workers found")
	after := time.Now().UnixNano()

	wantWorkerLabels(t, path,
		"n1 rank 0, n1 rank 1, decode n2 rank 0, decode n2 rank 1, decode n3 rank 0, decode n3 rank 1")
	wantTwoFindings(t, path, "host-not-recorded")
	recorded := kernelEndsByHost(t, path)
	for _, worker := range testenv.Open(t, path).Workers() {
		wantMeasuredClock(t, worker, skews[worker.Host], 1750*time.Millisecond)
		if span := recorded[worker.Host]; span.first < before || span.last > after+worker.Clock.ErrorNS {
			t.Errorf("%s has events in %+v, want them from %d to %d", worker.Host, span, before, after)
		}
	}

	s.run("the window ends by itself", func(t *testing.T, s testLab) {
		client, path := s.startAttach("--ssh", "n[1-3]", "-d", "2s")
		client.wantExit(0)
		if got := kernelEndsByHost(t, path); len(got) != 3 {
			t.Errorf("got kernels of %v, want three hosts:\n%s", got, &client.stderr)
		}
		if got := analyzeCompleteness(t, path).Findings; len(got) > 0 {
			t.Errorf("got the findings %+v, want none", got)
		}
	})
	s.run("ps keeps the order of the hosts", func(t *testing.T, s testLab) {
		var listing struct {
			Workers  []psWorker
			Failures []struct{ Place string }
		}
		s.start("ps", "--json", "--ssh", "n3,down,n1").wantExit(0, "warning: down: port").decodeStdout(&listing)
		got := fmt.Sprintf("%s %s %v", listing.Workers[0].Host, listing.Workers[3].Replica, listing.Failures)
		if want := "n3 n1 [{down}]"; got != want {
			t.Errorf("the first host, the last replica and the failures: got %s, want %s", got, want)
		}
	})
	s.run("it fails if every host does", func(_ *testing.T, s testLab) {
		client, _ := s.startAttach("--ssh", "down,empty")
		client.wantExit(1, "kernelight: down: port", "kernelight: empty: no workers found")
	})
}

func TestAHostThatIsLostCostsOnlyItsOwnData(t *testing.T) {
	t.Parallel()
	const silenceLimit = 5 * time.Second // It is short, but still allows for a busy machine.
	variables := []string{silenceLimitVariable + "=" + silenceLimit.String()}
	s := newTestLab(t)
	relays := map[string]*lab.Relay{}
	for _, name := range []string{"fine", "cut", "frozen"} {
		host := s.startHost("direct-"+name, lab.HostOptions{Variables: variables})
		relays[name] = s.startRelay(name, lab.ToPort(host.Port))
		s.startEngineOn("direct-" + name)
	}
	client, path := s.attachWithVariables(variables, "--ssh", "fine,cut,frozen")
	client.waitForSteps(path, 6)
	relays["cut"].Cut()
	relays["frozen"].Freeze()
	lostAt := time.Now()

	// The frozen link never closes, so its agent must notice by itself.
	for _, name := range []string{"direct-cut", "direct-frozen"} {
		const waitForAgentExit = `while grep -qsa -e '--sen[t]' /proc/[0-9]*/cmdline; do sleep 0.2; done`
		startCommand(t, s.SSH(name, waitForAgentExit)).wantExit(0)
		if got := s.listWorkers("--ssh", name); len(got) != 2 || got[0].Busy || got[1].Busy {
			t.Errorf("%s: got %+v, want two workers that nothing records", name, got)
		}
	}
	client.interrupt().wantExit(0, "cut: lost the agent", "frozen: lost the agent: it has not answered")
	recorded := kernelEndsByHost(t, path)
	if len(recorded) != 3 {
		t.Errorf("got kernels of %v, want three hosts", recorded)
	}
	if got := time.Unix(0, recorded["fine"].last).Sub(lostAt); got < silenceLimit/3 {
		t.Errorf("the healthy host recorded for %v after the others were lost, want at least %v", got, silenceLimit/3)
	}
	wantTwoFindings(t, path, "capture-cut-short")

	s.run("the only link", func(t *testing.T, s testLab) {
		client, path := s.startAttach("--ssh", "fine")
		client.waitForSteps(path, 2)
		relays["fine"].Cut()
		client.wantExit(1, "fine: lost the agent", path)
		checkBothRanks(t, path, "capture-cut-short")
	})
}
