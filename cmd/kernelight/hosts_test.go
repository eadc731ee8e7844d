package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kernelight/kernelight/fixtures/lab"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

// spans returns the times of each host's first and last events.
func spans(t *testing.T, path string) map[string][2]int64 {
	t.Helper()
	workers, spans := testenv.Open(t, path).Workers(), map[string][2]int64{}
	for _, e := range eventsOf(t, path, trace.Kernel) {
		host, end := workers[e.Worker].Host, e.Start+e.Duration
		if span, seen := spans[host]; seen {
			spans[host] = [2]int64{min(span[0], end), max(span[1], end)}
		} else {
			spans[host] = [2]int64{end, end}
		}
	}
	return spans
}

func TestAClusterRecordsOneWindowOnOneClock(t *testing.T) {
	s := newSite(t)
	const skew = 7 * time.Second
	for _, name := range []string{"n1", "n2", "n3"} {
		var options lab.HostOptions
		if name == "n2" {
			options.Variables = []string{skewVariable + "=" + strings.Repeat("x", int(skew.Seconds()))}
		}
		s.host(name, options)
		s.engineOn(name)
	}
	s.host("empty", lab.HostOptions{})
	closed, err := lab.FreePort()
	testenv.Must(t, err)
	testenv.Must(t, s.Alias("down", closed))

	before := time.Now().UnixNano()
	client, path := s.attach(
		"--ssh",
		"n[1-3],down",
		"--ssh",
		"empty",
		"--set",
		"n[2-3]:role=decode",
		"--fail-on",
		"warning",
	)
	client.waitForKernels(
		path,
		6,
	).interrupt().exits(
		3,
		"6 workers in 3 of 5 places",
		"down: port",
		"empty: no workers found",
	)
	after := time.Now().UnixNano()

	report := reportOf(t, path)
	var labels []string
	for _, rank := range report.Ranks {
		labels = append(labels, rank.Label)
	}
	if got := strings.Join(
		labels,
		", ",
	); got != "n1 rank 0, n1 rank 1, decode n2 rank 0, decode n2 rank 1, decode n3 rank 0, decode n3 rank 1" ||
		len(report.Findings) != 2 ||
		!slices.Equal(findingIDs(report), []string{"host-not-recorded"}) {
		t.Errorf("%s; findings %+v", got, report.Findings)
	}
	recorded := spans(t, path)
	for _, w := range testenv.Open(t, path).Workers() {
		c, span, truth := w.Clock, recorded[w.Host], map[string]int64{"n2": int64(skew)}[w.Host]
		if miss := max(
			c.OffsetNS-truth,
			truth-c.OffsetNS,
		); miss > c.ErrorNS || c.ErrorNS > int64(skew)/4 || c.After == nil ||
			truth == 0 && miss != 0 {
			t.Errorf("%s: clock %+v", w.Host, c)
		}
		if span[0] < before || span[1] > after+c.ErrorNS {
			t.Errorf("%s has events from %d to %d, outside %d to %d", w.Host, span[0], span[1], before, after)
		}
	}

	t.Run("the window ends by itself", func(t *testing.T) {
		client, path := s.within(t).attach("--ssh", "n[1-3]", "-d", "2s")
		client.exits(0)
		if len(spans(t, path)) != 3 || len(reportOf(t, path).Findings) > 0 {
			t.Errorf("spans %v:\n%s", spans(t, path), &client.stderr)
		}
	})
	t.Run("ps", func(t *testing.T) {
		var listing struct {
			Workers  []listed
			Failures []struct{ Place string }
		}
		s.within(t).start("ps", "--json", "--ssh", "n3,down,n1").exits(0, "warning: down: port").decode(&listing)
		if got := fmt.Sprint(
			listing.Workers[0].Host,
			listing.Workers[3].Replica,
			listing.Failures,
		); got != "n3n1[{down}]" {
			t.Errorf("%s: %+v", got, listing)
		}
	})
	t.Run("none is left", func(t *testing.T) {
		client, _ := s.within(t).attach("--ssh", "down,empty")
		client.exits(1, "kernelight: down: port", "kernelight: empty: no workers found")
	})
}

func TestAHostThatIsLostCostsOnlyItsOwnData(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	relays := map[string]*lab.Relay{}
	for _, name := range []string{"fine", "cut", "frozen"} {
		relays[name] = s.relay(name, lab.ToPort(s.host("direct-"+name, lab.HostOptions{}).Port))
		s.engineOn("direct-" + name)
	}
	client, path := s.attach("--ssh", "fine,cut,frozen")
	client.waitForKernels(path, 6)
	relays["cut"].Cut()
	relays["frozen"].Freeze()
	lostAt := time.Now().UnixNano()

	// The frozen link never closes, so its agent must notice by itself.
	for _, name := range []string{"direct-cut", "direct-frozen"} {
		eventually(t, "the agent exits on "+name, func() bool {
			return s.SSH(name, `grep -qsa -e '--sen[t]' /proc/[0-9]*/cmdline`).Run() != nil
		})
		if workers := s.ps("--ssh", name); len(workers) != 2 || workers[0].Busy || workers[1].Busy {
			t.Errorf("%s: %+v", name, workers)
		}
	}
	client.interrupt().exits(0, "cut: lost the agent", "frozen: lost the agent: it has not answered")
	recorded := spans(t, path)
	if report := reportOf(t, path); len(recorded) != 3 || recorded["fine"][1] < lostAt+int64(5*time.Second) ||
		len(report.Findings) != 2 || !slices.Equal(findingIDs(report), []string{"capture-cut-short"}) {
		t.Errorf("spans %v after %d; findings %+v", recorded, lostAt, report.Findings)
	}

	t.Run("the only link", func(t *testing.T) {
		client, path := s.within(t).attach("--ssh", "fine")
		client.waitForKernels(path, 2)
		relays["fine"].Cut()
		client.exits(1, "fine: lost the agent", path)
		checkBothRanks(t, path, "capture-cut-short")
	})
}

func TestConnectionAttemptsAreBounded(t *testing.T) {
	s := newSite(t)
	var mu sync.Mutex
	var open, most, total int
	s.relay("n*", func(_ context.Context, _ io.ReadWriter) {
		mu.Lock()
		open, total, most = open+1, total+1, max(most, open+1)
		mu.Unlock()
		time.Sleep(300 * time.Millisecond)
		mu.Lock()
		open--
		mu.Unlock()
	})
	client := s.start("ps", "--ssh", "n[1-7]", "--parallel", "3").exits(1, "n1: port", "n7: port")
	mu.Lock()
	defer mu.Unlock()
	if most > 3 || total != 7*3 {
		t.Errorf("%d at once, %d in all:\n%s", most, total, &client.stderr)
	}
}

func TestADroppedConnectionIsTriedAgain(t *testing.T) {
	s := newSite(t)
	pass, tries := lab.ToPort(s.host("direct", lab.HostOptions{}).Port), new(atomic.Int32)
	s.relay("busy", func(ctx context.Context, conn io.ReadWriter) {
		if tries.Add(1) > 2 {
			pass(ctx, conn)
		}
	})
	s.start("ps", "--ssh", "busy").exits(0, "No workers found")
}
