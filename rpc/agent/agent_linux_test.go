package agent

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"testing"

	"github.com/apache/arrow/go/v17/arrow/flight"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/stats"

	"github.com/kernelight/kernelight/fixtures/testenv"
)

// encodingObserver notes the encoding of the replies that a gRPC client gets.
type encodingObserver struct{ encoding atomic.Value }

func (o *encodingObserver) HandleRPC(_ context.Context, event stats.RPCStats) {
	if header, ok := event.(*stats.InHeader); ok {
		o.encoding.Store(header.Compression)
	}
}

func (*encodingObserver) TagRPC(ctx context.Context, _ *stats.RPCTagInfo) context.Context { return ctx }
func (*encodingObserver) TagConn(ctx context.Context, _ *stats.ConnTagInfo) context.Context {
	return ctx
}
func (*encodingObserver) HandleConn(context.Context, stats.ConnStats) {}

// captureEncoding runs a short capture on the agent at the other end of conn, and returns its batches' encoding.
func captureEncoding(t *testing.T, conn net.Conn, options ...grpc.CallOption) any {
	t.Helper()
	var observer encodingObserver
	client, err := grpc.NewClient("passthrough:///agent",
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return conn, nil }),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithStatsHandler(&observer))
	testenv.Must(t, err)
	defer client.Close()
	ticket := fmt.Appendf(nil, `{"duration_ns": 1000000, "rails_only": true, "sampling": {"sysfs": %q}}`, t.TempDir())
	stream, err := flight.NewClientFromConn(client, nil).DoGet(t.Context(), &flight.Ticket{Ticket: ticket}, options...)
	for err == nil {
		_, err = stream.Recv()
	}
	if !errors.Is(err, io.EOF) {
		t.Fatalf("the capture ended with %v, want the end of the stream", err)
	}
	return observer.encoding.Load()
}

func TestARemoteAgentCompressesForAClientThatAsks(t *testing.T) {
	t.Parallel()
	clientEnd, agentEnd := net.Pipe()
	go func() { _ = ServeRemote(t.Context(), agentEnd, agentEnd, "marker") }()
	_, err := bufio.NewReader(clientEnd).ReadString('\n')
	testenv.Must(t, err)
	if got := captureEncoding(t, clientEnd, grpc.UseCompressor("kernelight-1")); got != "kernelight-1" {
		t.Errorf("got the encoding %q, want kernelight-1", got)
	}
}

func TestAnAgentDoesNotCompressForOtherFlightClients(t *testing.T) {
	t.Parallel()
	clientEnd, agentEnd := net.Pipe()
	go func() { _ = Serve(t.Context(), agentEnd, agentEnd) }()
	if got := captureEncoding(t, clientEnd); got != "" {
		t.Errorf("got the encoding %q, want none", got)
	}
}
