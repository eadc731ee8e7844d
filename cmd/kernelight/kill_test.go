package main

import (
	"flag"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

var kills = flag.Int("kills", 3, "at how many moments the client, the agent and a worker are each killed")

// killAtSeededMoments spreads them over a capture's start, its flushes and its end.
func killAtSeededMoments(
	t *testing.T,
	seed uint64,
	engine func() server,
	victims func(client *process, s server) []int,
) {
	t.Parallel()
	random := rand.New(rand.NewPCG(seed, 12))
	for range *kills {
		s, path, at := engine(), filepath.Join(t.TempDir(), "run.trace"), random.Float64()
		client := start(t, "attach", s.pid(), "-d", "1100ms", "-o", path)
		switch random.IntN(3) {
		case 0:
			time.Sleep(time.Duration(at * float64(100*time.Millisecond)))
		case 1:
			client.waitFor("Recording")
			time.Sleep(time.Duration(at * float64(time.Second)))
		default:
			client.waitFor("Recording")
			time.Sleep(1080*time.Millisecond + time.Duration(at*float64(80*time.Millisecond)))
		}
		family := children(client.Process.Pid)
		for _, pid := range victims(client, s) {
			_ = syscall.Kill(pid, syscall.SIGKILL) // it may have finished
		}
		<-client.exited
		eventually(t, "the agent exits", func() bool { return !slices.ContainsFunc(family, running) })
		if said := client.stderr.String(); strings.Contains(said, "goroutine ") {
			t.Fatal(said)
		}
		if _, err := os.Stat(path); err != nil {
			continue
		}
		reader := testenv.Open(t, path)
		if events := testenv.Events(
			t,
			reader,
			trace.Query{Columns: trace.ColumnName},
		); int64(len(events)) != reader.Len() ||
			slices.Contains(testenv.WarningIDs(reader), "damaged-segment") {
			t.Fatalf("%d of %d events can be read: %v", len(events), reader.Len(), reader.Warnings())
		}
	}
}

// survivor is one engine, which must give the same answer before each capture and at the end.
func survivor(t *testing.T) func() server {
	var s server
	answer := func() string {
		_, text := s.complete(t.Context(), `{"prompt": "the same", "max_tokens": 6, "temperature": 0}`)
		_, choices, _ := strings.Cut(text, `"choices"`)
		choices, _, _ = strings.Cut(choices, `"finish_reason"`)
		return choices
	}
	var first string
	return func() server {
		if s.process == nil {
			s = serve(t, 2).load()
			first = answer()
		}
		if now := answer(); now != first || now == "" {
			t.Fatalf("the engine answered %s, and now %s", first, now)
		}
		eventually(
			t,
			"the workers are free",
			func() bool { return !strings.Contains(start(t, "ps", s.pid()).exits(0).stdout.String(), "not now") },
		)
		return s
	}
}

func TestKillingTheClientAtAnyMoment(t *testing.T) {
	engine := survivor(t)
	killAtSeededMoments(t, 1, engine, func(client *process, _ server) []int {
		_ = client.Process.Kill()
		return nil
	})
	engine().canBeRecordedAgain()
}

func TestKillingTheAgentAtAnyMoment(t *testing.T) {
	engine := survivor(t)
	killAtSeededMoments(t, 2, engine, func(client *process, _ server) []int { return children(client.Process.Pid) })
	engine().canBeRecordedAgain()
}

func TestKillingAWorkerAtAnyMoment(t *testing.T) {
	killAtSeededMoments(
		t,
		3,
		func() server { return serve(t, 2).load() },
		func(_ *process, s server) []int { return children(s.Process.Pid) },
	)
}
