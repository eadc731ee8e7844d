package rpc

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/arrow/go/v17/arrow/flight"
	"github.com/apache/arrow/go/v17/arrow/ipc"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/rpc/internal/hop"
	"github.com/kernelight/kernelight/rpc/internal/shell"
	"github.com/kernelight/kernelight/rpc/internal/wire"
	"github.com/kernelight/kernelight/trace"
)

// sendFunc sends one batch to the client.
type sendFunc func(wire.Metadata, ...trace.Event)

// captureScript plays an agent's capture. stopped is closed at the client's stop action.
type captureScript func(send sendFunc, stopped <-chan struct{})

// scriptedAgent is a Flight server that sends what a test tells it to.
type scriptedAgent struct {
	flight.BaseFlightServer
	now     func() time.Time
	capture captureScript
	stopped chan struct{}
}

func (a *scriptedAgent) DoAction(action *flight.Action, stream flight.FlightService_DoActionServer) error {
	if action.Type == wire.ActionStop {
		close(a.stopped)
		return nil
	}
	return wire.SendReply(stream, wire.ClockReply{NowNS: a.now().UnixNano()})
}

func (a *scriptedAgent) DoGet(_ *flight.Ticket, stream flight.FlightService_DoGetServer) error {
	writer := flight.NewRecordWriter(stream, ipc.WithSchema(new(trace.Batch).Record().Schema()))
	a.capture(func(metadata wire.Metadata, events ...trace.Event) {
		var batch trace.Batch
		for _, event := range events {
			batch.Append(&event)
		}
		_ = wire.SendBatch(writer, &batch, metadata) // The client may have been right to hang up.
	}, a.stopped)
	return nil
}

// connect starts the agent, and returns a link to it as to a remote host of that name.
func (a *scriptedAgent) connect(t *testing.T, name string) Link {
	t.Helper()
	a.stopped = make(chan struct{})
	listener, err := net.Listen("unix", filepath.Join(t.TempDir(), "s"))
	testenv.Must(t, err)
	server := grpc.NewServer()
	flight.RegisterFlightServiceServer(server, a)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	conn, err := grpc.NewClient("unix:"+listener.Addr().String(),
		grpc.WithTransportCredentials(insecure.NewCredentials()))
	testenv.Must(t, err)
	process, err := shell.Start(shell.Detached("true"), shell.Hooks{})
	testenv.Must(t, err)
	client := &Client{
		agent:  process,
		conn:   conn,
		flight: flight.NewClientFromConn(conn, nil),
		target: target{Target: hop.Target{Name: name, Host: name}, isRemote: true},
	}
	t.Cleanup(func() { _ = client.Close() })
	return Link{Name: name, Client: client}
}

var oneWorker = wire.Metadata{Workers: []trace.Worker{{}}}

func kernelAt(name string, start time.Time) trace.Event {
	return trace.Event{Kind: trace.Kernel, Name: name, Start: start.UnixNano(), Duration: 1}
}

// healthyAgent sends one kernel named "within" that overlaps the window, and others before and after the window.
func healthyAgent(now func() time.Time) *scriptedAgent {
	return &scriptedAgent{now: now, capture: func(send sendFunc, stopped <-chan struct{}) {
		began := now()
		send(oneWorker, kernelAt("early", began.Add(-time.Second)))
		<-stopped
		within := kernelAt("within", began)
		within.Duration = int64(now().Sub(began))
		send(wire.Metadata{}, kernelAt("old", now().Add(-time.Hour)), within, kernelAt("late", now().Add(time.Minute)))
	}}
}

// recordLinks records the links for half a second, and opens the trace.
// The window opens at most startWait after the first link has begun.
func recordLinks(t *testing.T, startWait time.Duration, links ...Link) *trace.Reader {
	t.Helper()
	path := filepath.Join(t.TempDir(), "run.trace")
	writer, err := trace.Create(path, trace.WriteOptions{})
	testenv.Must(t, err)
	r := newRecording(writer, len(links), RecordOptions{Duration: 500 * time.Millisecond})
	r.startWait = startWait
	_, err = r.run(t.Context(), links)
	testenv.Must(t, err)
	testenv.Must(t, writer.Close())
	if entries, _ := os.ReadDir(filepath.Dir(path)); len(entries) != 1 {
		t.Errorf("the directory holds %v, want only the trace", entries)
	}
	return testenv.Open(t, path)
}

// eventNamesByHost returns the names of the trace's events, as in "map[n1:[gemm] n2:[gemm]]".
func eventNamesByHost(t *testing.T, reader *trace.Reader) string {
	t.Helper()
	names := map[string][]string{}
	for _, event := range testenv.Events(t, reader, trace.Query{Columns: trace.AllColumns}) {
		host := reader.Workers()[event.Worker].Host
		names[host] = append(names[host], event.Name)
	}
	return fmt.Sprint(names)
}

func TestOnlyTheSharedWindowIsKeptWhateverEachClockSays(t *testing.T) {
	t.Parallel()
	behind := healthyAgent(func() time.Time { return time.Now().Add(-time.Minute) })
	ahead := healthyAgent(func() time.Time { return time.Now().Add(2 * time.Hour) })
	reader := recordLinks(t, maxStartWait, behind.connect(t, "behind"), ahead.connect(t, "ahead"))
	if got, want := eventNamesByHost(t, reader), "map[ahead:[within] behind:[within]]"; got != want {
		t.Errorf("got the events %s, want %s", got, want)
	}
	if got := reader.Warnings(); len(got) > 0 {
		t.Errorf("got the warnings %+v, want none", got)
	}
}

func TestAClockThatIsSetDuringTheCaptureIsReported(t *testing.T) {
	t.Parallel()
	stepping := healthyAgent(time.Now)
	stepping.now = func() time.Time {
		select {
		case <-stepping.stopped:
			return time.Now().Add(time.Minute)
		default:
			return time.Now()
		}
	}
	reader := recordLinks(t, maxStartWait, stepping.connect(t, "set"), healthyAgent(time.Now).connect(t, "fine"))
	if got := reader.Warnings(); len(got) != 1 || got[0].ID != "clock-step" {
		t.Errorf("got the warnings %+v, want one clock-step", got)
	}
	if got := len(reader.Workers()); got != 2 {
		t.Fatalf("got %d workers, want 2", got)
	}
	for _, worker := range reader.Workers() {
		if got, want := worker.Clock.ErrorNS > int64(50*time.Second), worker.Host == "set"; got != want {
			t.Errorf("%s has the clock %+v; want an error of about a minute: %v", worker.Host, worker.Clock, want)
		}
	}
}

func TestAFaultyAgentCostsOnlyItsOwnData(t *testing.T) {
	t.Parallel()
	for wantWarning, capture := range map[string]captureScript{
		"never described": func(send sendFunc, _ <-chan struct{}) {
			send(oneWorker, trace.Event{Kind: trace.Kernel, Worker: 1, Start: time.Now().UnixNano()})
		},
		"no valid kind or duration": func(send sendFunc, stopped <-chan struct{}) {
			began := time.Now()
			send(wire.Metadata{Workers: []trace.Worker{{Host: "../../x", File: "/etc/x", Image: "\x1b[2J"}}})
			<-stopped
			// Only events within the window are checked, and an agent cannot tell exactly when that was.
			var negatives []trace.Event
			for start := began; start.Before(time.Now()); start = start.Add(100 * time.Millisecond) {
				negative := kernelAt("../x", start)
				negative.Duration = -1
				negatives = append(negatives, negative)
			}
			send(wire.Metadata{}, negatives...)
		},
		"limit of 4096 workers": func(send sendFunc, _ <-chan struct{}) {
			var many wire.Metadata
			for id := range int32(5000) {
				many.Workers = append(many.Workers, trace.Worker{ID: id})
			}
			send(many)
		},
		"had not begun": func(sendFunc, <-chan struct{}) { <-t.Context().Done() },
	} {
		t.Run(wantWarning, func(t *testing.T) {
			t.Parallel()
			bad := &scriptedAgent{now: time.Now, capture: capture}
			startWait := maxStartWait
			if wantWarning == "had not begun" {
				startWait = 100 * time.Millisecond
			}
			reader := recordLinks(t, startWait, bad.connect(t, "bad"), healthyAgent(time.Now).connect(t, "good"))
			if got, want := eventNamesByHost(t, reader), "map[good:[within]]"; got != want {
				t.Errorf("got the events %s, want %s", got, want)
			}
			warnings := fmt.Sprint(reader.Warnings())
			for _, want := range []string{"bad: ", wantWarning} {
				if !strings.Contains(warnings, want) {
					t.Errorf("got the warnings %s, want %q in them", warnings, want)
				}
			}
		})
	}
}

func TestABatchCannotClaimAllMemory(t *testing.T) {
	t.Parallel()
	var memory boundedAllocator
	defer func() {
		if got := fmt.Sprint(recover()); !strings.Contains(got, "over the limit") {
			t.Errorf("allocating a terabyte gave the panic %s, want one that names the limit", got)
		}
	}()
	memory.Allocate(1 << 40)
}

func TestConnectReportsAnInterruptAndNotItsEffects(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	t.Setenv("PATH", t.TempDir()) // There is then no ssh to run.
	cluster, err := Connect(ctx, Where{SSH: []string{"n[1-20]"}}, ConnectOptions{})
	if cluster != nil {
		t.Errorf("got the cluster %+v, want none", cluster)
	}
	if !errors.Is(err, context.Canceled) || err.Error() != context.Canceled.Error() {
		t.Errorf("got the error %v, want only %v", err, context.Canceled)
	}
}

func TestSeveralTargetsNeverProfileOneEngine(t *testing.T) {
	t.Parallel()
	options := RecordOptions{Engine: &collector.Engine{URL: "http://n41:30000"}}
	_, err := make(Cluster, 2).Record(t.Context(), nil, options)
	if err == nil || !strings.Contains(err.Error(), "the same engine") {
		t.Errorf("got %v, want a refusal", err)
	}
}

func TestOnlyOneTargetReadsAMetricsURLThatAllCanReach(t *testing.T) {
	t.Parallel()
	shared := &recording{metricsOwner: new(atomic.Pointer[receiver])}
	shared.Sampling.MetricsURLs = []string{"n41:30000", "127.0.0.1:8000"}
	first, second := &receiver{recording: shared}, &receiver{recording: shared}
	if got := first.claimSampling(); len(got.MetricsURLs) != 2 {
		t.Errorf("the first target samples %+v, want both URLs", got)
	}
	got := second.claimSampling()
	if !slices.Equal(got.MetricsURLs, []string{"127.0.0.1:8000"}) || !got.NamedElsewhere {
		t.Errorf("the second target samples %+v, want only its own URL, and NamedElsewhere", got)
	}
	first.releaseMetricsURLs()
	if got := second.claimSampling(); len(got.MetricsURLs) != 2 {
		t.Errorf("after the first has gone, the second samples %+v, want both URLs", got)
	}
}
