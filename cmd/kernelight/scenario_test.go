package main

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/kernelight/kernelight/engine/load"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/trace"
)

// played is a scenario that has been run.
type played struct {
	t    *testing.T
	path string
	seen load.LevelReport
}

func play(t *testing.T, scenario string) played {
	t.Helper()
	p := played{t: t, path: filepath.Join(t.TempDir(), "demo.trace")}
	if text := start(
		t,
		"demo",
		"--scenario",
		scenario,
		"-o",
		p.path,
	).exits(
		0,
	).stdout.String(); !strings.Contains(text, "Top kernels") ||
		!strings.Contains(text, "What the client saw") {
		t.Error(text)
	}
	var report load.Report
	decodeExactly(t, p.file("bench.json"), &report)
	p.seen = report.Levels[0]
	return p
}

func (p played) file(name string) string {
	p.t.Helper()
	text, err := os.ReadFile(filepath.Join(p.path, name))
	testenv.Must(p.t, err)
	return string(text)
}

// imbalance returns rank 0's time in the kernels whose name has the prefix, over rank 1's.
func (p played) imbalance(prefix string) float64 {
	var sums [2]float64
	workers := testenv.Open(p.t, p.path).Workers()
	for _, e := range eventsOf(p.t, p.path, trace.Kernel) {
		if strings.HasPrefix(e.Name, prefix) {
			sums[workers[e.Worker].Rank.Or(0)] += float64(e.Duration)
		}
	}
	return sums[0] / sums[1]
}

func (p played) finds(id string, phrases ...string) {
	p.t.Helper()
	findings := verdictOf(p.t, p.path).Findings
	for _, phrase := range phrases {
		if len(findings) == 0 || findings[0].ID != id || findings[0].Severity != finding.Warning ||
			!strings.Contains(fmt.Sprint(findings[0]), phrase) {
			p.t.Errorf("no %s with %q first among %+v", id, phrase, findings)
		}
	}
}

func (p played) logsBlame(cause string) {
	p.t.Helper()
	start(p.t, "diagnose", filepath.Join(p.path, "logs"), "--json").exits(0).blames(cause)
}

func (p played) peak(counter string) (peak float64) {
	for _, e := range eventsOf(p.t, p.path, trace.Counter) {
		if e.Name == counter {
			peak = max(peak, e.Value)
		}
	}
	return peak
}

func TestTheHealthyScenarioHasNoFault(t *testing.T) {
	p := play(t, "healthy")
	if ratio, log := p.imbalance(
		"",
	), p.file(
		"logs/engine.log",
	); ratio > 1.9 || ratio < 1/1.9 || p.seen.Failed > 0 || p.peak("kv_cache_usage") > 0.1 ||
		strings.Contains(log, "WARN") ||
		strings.Contains(log, "ERROR") {
		t.Errorf("ranks at %.2f, %+v\n%s", ratio, p.seen, log)
	}
	if findings := verdictOf(
		t,
		p.path,
	).Findings; slices.ContainsFunc(
		findings,
		func(f finding.Finding) bool { return f.Severity != finding.Info },
	) {
		t.Errorf("%+v", findings)
	}
}

func TestHotExpertsMakeOneRankWait(t *testing.T) {
	p := play(t, "hot-experts")
	ranks := reportOf(t, p.path).Ranks
	if experts := p.imbalance("fused_moe"); experts < 2 || ranks[1].CollectiveNS < ranks[0].CollectiveNS {
		t.Errorf("the experts take %.2f times as long on rank 0; %+v", experts, ranks)
	}
	p.finds("collective-wait", "The latest is rank 0", "in fused_moe_experts")
}

func TestAnUnevenPipelineIdlesItsLastStage(t *testing.T) {
	p := play(t, "uneven-pipeline")
	ranks := reportOf(t, p.path).Ranks
	if ratio := p.imbalance(
		"",
	); ratio < 2 || ranks[1].Ranks["pp"] != 1 ||
		ranks[1].CollectiveNS < ranks[0].CollectiveNS {
		t.Errorf("stage 0 computes %.2f times as long; %+v", ratio, ranks)
	}
	p.finds("stage-imbalance", "Stage 0 of the pipeline is the bottleneck", "instead of 6,2")
}

func TestSkewedRailsAreCountedOnBothSides(t *testing.T) {
	p := play(t, "skewed-rails")
	words := func(role string, rail int, counter string) int64 {
		count, err := strconv.ParseInt(
			strings.TrimSpace(
				p.file(fmt.Sprintf("sysfs/%s/class/infiniband/rail%d/ports/1/counters/%s", role, rail, counter)),
			),
			10,
			64,
		)
		testenv.Must(t, err)
		return count
	}
	for rail := 1; rail < 4; rail++ {
		received := words("decode", rail, "port_rcv_data")
		if received == 0 || words("decode", 0, "port_rcv_data") != 2*received ||
			words("prefill", rail, "port_xmit_data") != received ||
			p.peak(fmt.Sprintf("rail%d_bytes", rail)) != float64(4*(received+words("decode", rail, "port_xmit_data"))) {
			t.Errorf("rail %d took %d words", rail, received)
		}
	}
	// In a run that the machine all but stalled, the few transfers rightly count as a burst.
	if report := verdictOf(
		t,
		p.path,
	); math.Abs(*report.Rails[0].Ratio-2) > 0.01 ||
		p.seen.Requests > 12 && !strings.Contains(fmt.Sprint(report.Findings), "rail0 carries 2.00 times") {
		t.Errorf("%+v, %+v", report.Rails[0], report.Findings)
	}
	var copied int64
	for _, e := range eventsOf(t, p.path, trace.Memcpy) {
		if strings.Contains(e.Name, "rails") {
			copied += e.Bytes.Or(0)
		}
	}
	if want := (*p.seen.PromptTokens - int64(p.seen.Requests)) * 5 * 2 * 192 * 4; copied != want {
		t.Errorf("%d bytes of KV crossed, want %d", copied, want)
	}
}

func TestAFullKVCachePreempts(t *testing.T) {
	p := play(t, "full-kv-cache")
	if p.peak("kv_cache_usage") != 1 || p.peak("preemptions_total") < 3 || p.peak("requests_queued") < 4 ||
		p.seen.Failed > 0 ||
		!strings.Contains(p.file("logs/engine.log"), "request preempted") {
		t.Errorf("%+v\n%s", p.seen, p.file("logs/engine.log"))
	}
	if findings := fmt.Sprint(
		verdictOf(t, p.path).Findings,
	); !strings.Contains(findings, "kv-saturation warning") ||
		!strings.Contains(findings, "100% at its peak") {
		t.Error(findings)
	}
	p.logsBlame("kv-cache-exhausted")
}

func TestAbandonedRequestsTimeOutAPatientOne(t *testing.T) {
	p := play(t, "e2e-timeout")
	_, requests := requestsOf(t, p.path, false)
	patient := slices.IndexFunc(requests, func(r requestAttributes) bool { return !r.Abandoned })
	workedOn := slices.ContainsFunc(
		requests,
		func(r requestAttributes) bool { return r.Abandoned && r.OutputTokens > 0 },
	)
	if patient < 0 || requests[patient].Outcome != "timeout" || requests[patient].QueueNS < int64(time.Second) ||
		!workedOn ||
		*p.seen.Drained ||
		!strings.Contains(p.file("logs/client.log"), "e2eTimeout") ||
		!strings.Contains(p.file("logs/engine.log"), "the request goes on") {
		t.Errorf("%+v\n%+v", requests, p.seen)
	}
	p.logsBlame("e2e-timeout")
}

func TestTheKeepAliveRaceFailsARequestThatTheEngineNeverSaw(t *testing.T) {
	p := play(t, "keep-alive-race")
	_, served := requestsOf(t, p.path, false)
	_, asked := requestsOf(t, p.path, true)
	failed := len(slices.DeleteFunc(slices.Clone(asked), func(r requestAttributes) bool { return r.Outcome == "ok" }))
	if failed == 0 || len(served) != len(asked)-failed || !p.seen.Errors[0].ReusedConnection ||
		strings.Contains(p.file("logs/engine.log"), "ERROR") ||
		!strings.Contains(p.file("logs/client.log"), "reused_connection=true") {
		t.Errorf("%d asked, %d served: %+v", len(asked), len(served), p.seen)
	}
	p.logsBlame("keepalive-race")
}
