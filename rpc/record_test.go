package rpc

import (
	"context"
	"encoding/json"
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
	"github.com/kernelight/kernelight/trace"
)

// scriptedAgent sends what a test tells it to.
type scriptedAgent struct {
	flight.BaseFlightServer
	now     func() time.Time
	capture func(send func(update, ...trace.Event), stopped <-chan struct{})
	stopped chan struct{}
}

func (a *scriptedAgent) DoAction(action *flight.Action, stream flight.FlightService_DoActionServer) error {
	if action.Type == actionStop {
		close(a.stopped)
		return nil
	}
	return reply(stream, clockReply{a.now().UnixNano()})
}

func (a *scriptedAgent) DoGet(_ *flight.Ticket, stream flight.FlightService_DoGetServer) error {
	writer := flight.NewRecordWriter(stream, ipc.WithSchema(new(trace.Batch).Record().Schema()))
	a.capture(func(news update, events ...trace.Event) {
		var batch trace.Batch
		for _, e := range events {
			batch.Append(&e)
		}
		_ = send(writer, &batch, news) // the client may rightly have hung up
	}, a.stopped)
	return nil
}

func (a *scriptedAgent) link(t *testing.T, name string) Link {
	t.Helper()
	a.stopped = make(chan struct{})
	if a.now == nil {
		a.now = time.Now
	}
	listener, err := net.Listen("unix", filepath.Join(t.TempDir(), "s"))
	testenv.Must(t, err)
	server := grpc.NewServer()
	flight.RegisterFlightServiceServer(server, a)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	conn, err := grpc.NewClient(
		"unix:"+listener.Addr().String(),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
	)
	testenv.Must(t, err)
	process, err := shell.Start(shell.Detached("true"), shell.Hooks{})
	testenv.Must(t, err)
	client := &Client{
		agent:  process,
		conn:   conn,
		flight: flight.NewClientFromConn(conn, nil),
		site:   site{Site: hop.Site{Name: name, Host: name}, far: true},
	}
	t.Cleanup(func() { _ = client.Close() })
	return Link{Name: name, Client: client}
}

var oneWorker = update{Workers: []trace.Worker{{}}}

func kernel(name string, at time.Time) trace.Event {
	return trace.Event{Kind: trace.Kernel, Name: name, Start: at.UnixNano(), Duration: 1}
}

// steady has one kernel in the window, and others on either side.
func steady(now func() time.Time) *scriptedAgent {
	return &scriptedAgent{now: now, capture: func(send func(update, ...trace.Event), stopped <-chan struct{}) {
		began := now()
		send(oneWorker, kernel("early", began.Add(-time.Second)))
		<-stopped
		spanning := kernel("within", began)
		spanning.Duration = int64(now().Sub(began))
		send(
			update{},
			kernel("held back", now().Add(-time.Hour)),
			spanning,
			kernel("as the stop came late", now().Add(time.Minute)),
		)
	}}
}

func recordAll(t *testing.T, links ...Link) (*trace.Reader, string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "run.trace")
	w, err := trace.Create(path, trace.WriteOptions{})
	testenv.Must(t, err)
	_, err = Cluster(links).Record(t.Context(), w, RecordOptions{Duration: 500 * time.Millisecond})
	testenv.Must(t, err)
	testenv.Must(t, w.Close())
	if entries, _ := os.ReadDir(filepath.Dir(path)); len(entries) != 1 {
		t.Errorf("beside the trace: %v", entries)
	}
	reader := testenv.Open(t, path)
	warnings, _ := json.Marshal(reader.Warnings())
	return reader, string(warnings)
}

func namesByHost(t *testing.T, reader *trace.Reader) string {
	t.Helper()
	names := map[string][]string{}
	for _, e := range testenv.Events(t, reader, trace.Query{Columns: trace.AllColumns}) {
		host := reader.Workers()[e.Worker].Host
		names[host] = append(names[host], e.Name)
	}
	return fmt.Sprint(names)
}

func TestOnlyTheSharedWindowIsKeptWhateverEachClockSays(t *testing.T) {
	behind := func() time.Time { return time.Now().Add(-time.Minute) }
	ahead := func() time.Time { return time.Now().Add(2 * time.Hour) }
	reader, warnings := recordAll(t, steady(behind).link(t, "behind"), steady(ahead).link(t, "ahead"))
	if got := namesByHost(t, reader); got != "map[ahead:[within] behind:[within]]" || warnings != "null" {
		t.Errorf("%s; warnings %s", got, warnings)
	}
}

func TestAClockThatIsSetDuringTheCaptureIsReported(t *testing.T) {
	stepping := steady(time.Now)
	stepping.now = func() time.Time {
		select {
		case <-stepping.stopped:
			return time.Now().Add(time.Minute)
		default:
			return time.Now()
		}
	}
	reader, warnings := recordAll(t, stepping.link(t, "set"), steady(time.Now).link(t, "fine"))
	for _, w := range reader.Workers() {
		if (w.Clock.ErrorNS > int64(50*time.Second)) != (w.Host == "set") ||
			strings.Count(warnings, "clock-step") != 1 {
			t.Errorf("%s: %+v; warnings %s", w.Host, w.Clock, warnings)
		}
	}
}

func TestAnAgentThatMisbehavesCostsOnlyItsOwnData(t *testing.T) {
	later := time.Now()
	for want, capture := range map[string]func(func(update, ...trace.Event), <-chan struct{}){
		"never described": func(send func(update, ...trace.Event), _ <-chan struct{}) {
			send(oneWorker, trace.Event{Kind: trace.Kernel, Worker: 1, Start: later.UnixNano()})
		},
		"no valid kind or duration": func(send func(update, ...trace.Event), stopped <-chan struct{}) {
			send(update{Workers: []trace.Worker{{Host: "../../x", File: "/etc/x", Image: "\x1b[2J"}}})
			<-stopped
			send(update{}, trace.Event{Kind: trace.Kernel, Name: "../x", Start: time.Now().UnixNano(), Duration: -1})
		},
		"limit of 4096 workers": func(send func(update, ...trace.Event), _ <-chan struct{}) {
			var many update
			for id := range int32(5000) {
				many.Workers = append(many.Workers, trace.Worker{ID: id})
			}
			send(many)
		},
		"had not begun": func(func(update, ...trace.Event), <-chan struct{}) { <-t.Context().Done() },
	} {
		t.Run(want, func(t *testing.T) {
			reader, warnings := recordAll(
				t,
				(&scriptedAgent{capture: capture}).link(t, "bad"),
				steady(time.Now).link(t, "good"),
			)
			if got := namesByHost(
				t,
				reader,
			); got != "map[good:[within]]" || !strings.Contains(warnings, "bad: ") ||
				!strings.Contains(warnings, want) {
				t.Errorf("%s; warnings %s", got, warnings)
			}
		})
	}
}

func TestABatchCannotClaimAllMemory(t *testing.T) {
	var memory boundedAllocator
	defer func() {
		if !strings.Contains(fmt.Sprint(recover()), "over the limit") {
			t.Error("a terabyte was allowed")
		}
	}()
	memory.Allocate(1 << 40)
}

func TestConnectReportsAnInterruptAndNotItsEffects(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	t.Setenv("PATH", t.TempDir())
	if cluster, err := Connect(
		ctx,
		Where{SSH: []string{"n[1-20]"}},
		ConnectOptions{},
	); cluster != nil ||
		err != ctx.Err() { //nolint:errorlint // it must be that very error
		t.Errorf("%+v, %v", cluster, err)
	}
}

func TestSeveralPlacesNeverProfileOneEngine(t *testing.T) {
	_, err := Cluster{
		{},
		{},
	}.Record(
		t.Context(),
		nil,
		RecordOptions{Engine: &collector.Engine{URL: "http://n41:30000"}},
	)
	if err == nil || !strings.Contains(err.Error(), "the same engine") {
		t.Errorf("got %v, want a refusal", err)
	}
}

func TestOnlyOnePlaceReadsAPageThatAllCanReach(t *testing.T) {
	shared := &recording{pageReader: new(atomic.Pointer[receiver])}
	shared.Sampling.MetricsURLs = []string{"n41:30000", "127.0.0.1:8000"}
	first, second := &receiver{recording: shared}, &receiver{recording: shared}
	if got := first.sampling(); len(got.MetricsURLs) != 2 {
		t.Errorf("the first place samples %+v, want both pages", got)
	}
	if got := second.sampling(); !slices.Equal(got.MetricsURLs, []string{"127.0.0.1:8000"}) || !got.NamedElsewhere {
		t.Errorf("the second place samples %+v, want its own page alone", got)
	}
	first.releasePages()
	if got := second.sampling(); len(got.MetricsURLs) != 2 {
		t.Errorf("after the first has gone, the second samples %+v, want both pages", got)
	}
}
