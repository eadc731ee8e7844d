package load

import (
	"io"
	"net"
	"testing"
	"time"

	"github.com/kernelight/kernelight/fixtures/testenv"
)

func TestDataIsTimedByItsArrivalNotByOurReading(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Must(t, err)
	defer listener.Close()
	plain, err := net.Dial("tcp", listener.Addr().String())
	testenv.Must(t, err)
	client := withArrivalTimes(plain)
	defer client.Close()
	server, err := listener.Accept()
	testenv.Must(t, err)

	const busy = 20 * time.Millisecond
	for attempt := 0; ; attempt++ { // The kernel takes a moment to start its timestamps.
		before := time.Now()
		_, err = server.Write([]byte("x"))
		testenv.Must(t, err)
		time.Sleep(busy)
		reading := time.Now()
		_, err = client.Read(make([]byte, 8))
		testenv.Must(t, err)
		if at := arrivalTime(client); at.After(before.Add(-time.Millisecond)) && at.Before(reading.Add(-busy/2)) {
			break
		}
		if attempt == 100 {
			t.Fatal("no read had the time of arrival")
		}
	}
	testenv.Must(t, server.Close())
	if rest, err := io.ReadAll(client); len(rest) > 0 || err != nil {
		t.Errorf("after the close: got %q and %v, want a clean end", rest, err)
	}
}
