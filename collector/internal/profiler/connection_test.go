package profiler

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/kernelight/kernelight/collector/internal/enginehttp"
	"github.com/kernelight/kernelight/fixtures/testenv"
)

// pausingConn plays a writer that loses its core once the data has gone out.
type pausingConn struct{ net.Conn }

func (c pausingConn) Write(data []byte) (int, error) {
	const pause = 150 * time.Millisecond // net/http waits 50 ms for a writer.
	defer time.Sleep(pause)
	return c.Conn.Write(data)
}

func TestTheSingleConnectionOutlastsAPauseOfItsWriter(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, r.RemoteAddr)
	}))
	defer server.Close()
	transport := newSingleConnectionTransport(func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		return pausingConn{conn}, err
	})
	c := client{Options{URL: server.URL}, enginehttp.NewClient(transport)}
	first, err := c.get(t.Context(), "metrics")
	testenv.Must(t, err)
	second, err := c.get(t.Context(), "metrics")
	testenv.Must(t, err)
	if string(first) != string(second) {
		t.Errorf("the requests came from %s and %s, want one address", first, second)
	}
}
