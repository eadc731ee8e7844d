//go:build integration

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
	"github.com/kernelight/kernelight/fixtures/reportjson"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/trace"
)

// These tests run each scenario of `kernelight demo`. They measure a real engine's timing, so they are not parallel.

// scenarioRun is the trace of a scenario that has been run, and what its client measured.
type scenarioRun struct {
	t      *testing.T
	path   string
	client load.LevelReport
}

// runScenario runs one scenario of the demo, and checks that it prints both reports.
func runScenario(t *testing.T, scenario string, flags ...string) scenarioRun {
	t.Helper()
	run := scenarioRun{t: t, path: filepath.Join(t.TempDir(), "demo.trace")}
	text := stdoutOf(t, append([]string{"demo", "--scenario", scenario, "-o", run.path}, flags...)...)
	run.wantPhrases(text, "Top kernels", "What the client saw")
	var report load.Report
	decodeJSON(t, run.readFile("bench.json"), &report)
	run.client = report.Levels[0]
	return run
}

// runSteadyScenario is runScenario for a test of how the ranks spend their time. A pause of the machine is a real part
// of that time, and can outweigh the scenario in a short run. So a run that stalled is made again, with retryFlags.
func runSteadyScenario(t *testing.T, scenario string, retryFlags ...string) scenarioRun {
	t.Helper()
	const (
		maxStalledShare = 0.05 // This is half of what makes the finding long-stall.
		maxRetries      = 3
	)
	run := runScenario(t, scenario)
	for range maxRetries {
		share := run.stalledShare()
		if share <= maxStalledShare {
			break
		}
		t.Logf("the engine stalled for %.0f%% of a run", 100*share)
		run = runScenario(t, scenario, retryFlags...)
	}
	return run
}

// stalledShare returns the share of the run in which no rank started a kernel for far longer than a kernel takes.
func (r scenarioRun) stalledShare() float64 {
	const minStallNS = int64(100 * time.Millisecond)
	kernels := eventsOf(r.t, r.path, trace.Kernel)
	if len(kernels) < 2 {
		r.t.Fatalf("got %d kernels, want many", len(kernels))
	}
	var stalledNS int64
	for i := 1; i < len(kernels); i++ {
		intervalNS := kernels[i].Start - kernels[i-1].Start
		if intervalNS >= minStallNS {
			stalledNS += intervalNS
		}
	}
	return float64(stalledNS) / float64(kernels[len(kernels)-1].Start-kernels[0].Start)
}

// readFile returns a file in the trace's directory.
func (r scenarioRun) readFile(name string) string {
	r.t.Helper()
	text, err := os.ReadFile(filepath.Join(r.path, name))
	testenv.Must(r.t, err)
	return string(text)
}

// kernelTimeRatio returns rank 0's time in the kernels whose names have the prefix, divided by rank 1's.
func (r scenarioRun) kernelTimeRatio(prefix string) float64 {
	var sums [2]float64
	workers := testenv.Open(r.t, r.path).Workers()
	for _, e := range eventsOf(r.t, r.path, trace.Kernel) {
		if strings.HasPrefix(e.Name, prefix) {
			sums[workers[e.Worker].Rank.Or(0)] += float64(e.Duration)
		}
	}
	return sums[0] / sums[1]
}

// peak returns the highest sample of the named counter.
func (r scenarioRun) peak(name string) (peak float64) {
	for _, e := range eventsOf(r.t, r.path, trace.Counter) {
		if e.Name == name {
			peak = max(peak, e.Value)
		}
	}
	return peak
}

// wantBetween fails the test unless a figure is within a range. A figure that is NaN fails too.
func (r scenarioRun) wantBetween(what string, got, low, high float64) {
	r.t.Helper()
	if math.IsNaN(got) || got < low || got > high {
		r.t.Errorf("%s is %v, want from %v to %v", what, got, low, high)
	}
}

// wantPhrases fails the test for each phrase that the text lacks.
func (r scenarioRun) wantPhrases(text string, phrases ...string) {
	r.t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			r.t.Errorf("want %q in\n%s", phrase, text)
		}
	}
}

// wantEngineLogWithout fails the test for each level at which the engine has logged a line.
func (r scenarioRun) wantEngineLogWithout(levels ...string) {
	r.t.Helper()
	text := r.readFile("logs/engine.log")
	for _, level := range levels {
		if strings.Contains(text, " "+level+" ") { // A request's random id may hold the same letters.
			r.t.Errorf("want no %q in the engine's log:\n%s", level, text)
		}
	}
}

// wantFirstWarning fails the test unless the report's first finding is a warning with the id and the phrases.
func (r scenarioRun) wantFirstWarning(id string, phrases ...string) {
	r.t.Helper()
	findings := analyzeTrace(r.t, r.path).Findings
	if len(findings) == 0 {
		r.t.Fatalf("there are no findings, want %s", id)
	}
	r.wantPhrases(fmt.Sprint(findings[0]), append(phrases, id+" warning")...)
}

// wantRootCause fails the test unless diagnose finds the cause in the scenario's logs.
func (r scenarioRun) wantRootCause(cause string) {
	r.t.Helper()
	start(r.t, "diagnose", filepath.Join(r.path, "logs"), "--json").wantExit(0).wantRootCause(cause)
}

// wantRank1ToWaitLonger fails the test unless rank 1 spent at least as long in collectives as rank 0.
func (r scenarioRun) wantRank1ToWaitLonger(all []reportjson.Rank) {
	r.t.Helper()
	r.wantBetween("rank 1's time in collectives", float64(all[1].CollectiveNS), float64(all[0].CollectiveNS),
		math.Inf(1))
}

func TestTheHealthyScenarioHasNoFault(t *testing.T) {
	run := runSteadyScenario(t, "healthy") // A longer retry would dilute a stall that every capture causes.
	run.wantBetween("the ratio of the ranks' kernel time", run.kernelTimeRatio(""), 1/1.9, 1.9)
	run.wantBetween("the number of failed requests", float64(run.client.Failed), 0, 0)
	run.wantBetween("the KV cache's peak", run.peak("kv_cache_usage"), 0, 0.1)
	run.wantEngineLogWithout("WARN", "ERROR")
	if findings := analyzeTrace(t, run.path).Findings; finding.AnyAtLeast(findings, finding.Warning) {
		t.Errorf("the findings are %+v, want no warning", findings)
	}
}

func TestHotExpertsMakeAStraggler(t *testing.T) {
	run := runSteadyScenario(t, "hot-experts", "--duration", "10s")
	run.wantBetween("the ratio of the ranks' time in experts", run.kernelTimeRatio("fused_moe"), 2, math.Inf(1))
	run.wantRank1ToWaitLonger(analyzeCompleteness(t, run.path).Ranks)
	run.wantFirstWarning("collective-wait", "Rank 0 is a straggler", "in fused_moe_experts")
}

func TestAnUnevenPipelineIdlesItsLastStage(t *testing.T) {
	run := runSteadyScenario(t, "uneven-pipeline", "--duration", "10s")
	all := analyzeCompleteness(t, run.path).Ranks
	if stage := all[1].Ranks["pp"]; stage != 1 {
		t.Errorf("rank 1 is stage %d, want 1", stage)
	}
	run.wantBetween("the ratio of the stages' kernel time", run.kernelTimeRatio(""), 2, math.Inf(1))
	run.wantRank1ToWaitLonger(all)
	run.wantFirstWarning("stage-imbalance", "Stage 0 of the pipeline is the bottleneck", "instead of 6,2")
}

// runSkewedRails returns a run with enough requests for the skew to last through the window. On a busy machine a short
// run has few transfers, which rightly count as a burst, so it is repeated for longer. It fails if none has enough.
func runSkewedRails(t *testing.T) (run scenarioRun) {
	t.Helper()
	const minRequests = 13
	for _, duration := range []string{"3s", "15s", "60s"} {
		run = runScenario(t, "skewed-rails", "--duration", duration)
		if run.client.Requests >= minRequests {
			return run
		}
	}
	t.Fatalf("the longest run had %d requests, want at least %d", run.client.Requests, minRequests)
	return run
}

// railWords returns one of a rail's sysfs counters, which count words of 4 bytes.
func (r scenarioRun) railWords(role string, rail int, name string) int64 {
	r.t.Helper()
	text := r.readFile(fmt.Sprintf("sysfs/%s/class/infiniband/rail%d/ports/1/counters/%s", role, rail, name))
	words, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
	testenv.Must(r.t, err)
	return words
}

func TestSkewedRailsAreCountedOnBothSides(t *testing.T) {
	run := runSkewedRails(t)
	onRail0 := run.railWords("decode", 0, "port_rcv_data")
	if onRail0 == 0 {
		t.Error("rail 0 received nothing")
	}
	for rail := 1; rail < 4; rail++ {
		received := run.railWords("decode", rail, "port_rcv_data")
		if 2*received != onRail0 {
			t.Errorf("rail %d received %d words, want half of rail 0's %d", rail, received, onRail0)
		}
		if sent := run.railWords("prefill", rail, "port_xmit_data"); sent != received {
			t.Errorf("prefill sent %d words on rail %d, want the %d that decode received", sent, rail, received)
		}
		bothWays := float64(4 * (received + run.railWords("decode", rail, "port_xmit_data")))
		name := fmt.Sprintf("rail%d_bytes", rail)
		run.wantBetween(name, run.peak(name), bothWays, bothWays)
	}
	report := analyzeTrace(t, run.path)
	run.wantBetween("rail 0's ratio", *report.Rails[0].Ratio, 1.99, 2.01)
	run.wantPhrases(fmt.Sprint(report.Findings), "rail0 carries 2.00 times")

	var copied int64
	for _, e := range eventsOf(t, run.path, trace.Memcpy) {
		if strings.Contains(e.Name, "rails") {
			copied += e.Bytes.Or(0)
		}
	}
	// A token has keys and values of 192 float32s in each of 5 layers. Decode computes each prompt's last token itself.
	const kvBytesPerToken = 5 * 2 * 192 * 4
	if want := (*run.client.PromptTokens - int64(run.client.Requests)) * kvBytesPerToken; copied != want {
		t.Errorf("%d bytes of KV cache were transferred, want %d", copied, want)
	}
}

func TestAFullKVCachePreempts(t *testing.T) {
	run := runScenario(t, "full-kv-cache")
	run.wantBetween("the KV cache's peak", run.peak("kv_cache_usage"), 1, 1)
	run.wantBetween("the number of preemptions", run.peak("preemptions_total"), 3, math.Inf(1))
	run.wantBetween("the longest queue", run.peak("requests_queued"), 4, math.Inf(1))
	run.wantBetween("the number of failed requests", float64(run.client.Failed), 0, 0)
	run.wantPhrases(run.readFile("logs/engine.log"), "request preempted")
	run.wantPhrases(fmt.Sprint(analyzeTrace(t, run.path).Findings), "kv-saturation warning", "100% at its peak")
	run.wantRootCause("kv-cache-exhausted")
}

func TestAbandonedRequestsTimeOutAPatientOne(t *testing.T) {
	run := runScenario(t, "e2e-timeout")
	_, served := requestsOf(t, run.path, false)
	i := slices.IndexFunc(served, func(r requestAttributes) bool { return !r.Abandoned })
	if i < 0 {
		t.Fatalf("every request was abandoned, want one that was not: %+v", served)
	}
	if served[i].Outcome != "timeout" {
		t.Errorf("the patient request's outcome is %q, want timeout", served[i].Outcome)
	}
	run.wantBetween("its seconds in the queue", time.Duration(served[i].QueueNS).Seconds(), 1, math.Inf(1))
	if !slices.ContainsFunc(served, func(r requestAttributes) bool { return r.Abandoned && r.OutputTokens > 0 }) {
		t.Errorf("the engine worked on no abandoned request, want at least one: %+v", served)
	}
	if *run.client.Drained {
		t.Error("the client found the server drained, want it still busy")
	}
	run.wantPhrases(run.readFile("logs/client.log"), "e2eTimeout")
	run.wantPhrases(run.readFile("logs/engine.log"), "the request goes on")
	run.wantRootCause("e2e-timeout")
}

func TestTheKeepAliveRaceFailsARequestThatTheEngineNeverSaw(t *testing.T) {
	run := runScenario(t, "keep-alive-race")
	_, served := requestsOf(t, run.path, false)
	_, sent := requestsOf(t, run.path, true)
	failed := slices.DeleteFunc(slices.Clone(sent), func(r requestAttributes) bool { return r.Outcome == "ok" })
	if len(failed) == 0 {
		t.Fatal("no request failed, want at least one")
	}
	if want := len(sent) - len(failed); len(served) != want {
		t.Errorf("the engine saw %d requests, want the %d that succeeded", len(served), want)
	}
	if first := run.client.Errors[0]; !first.ReusedConnection {
		t.Errorf("the client's first error is %+v, want one on a reused connection", first)
	}
	run.wantEngineLogWithout("ERROR")
	run.wantPhrases(run.readFile("logs/client.log"), "reused_connection=true")
	run.wantRootCause("keepalive-race")
}
