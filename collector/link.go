package collector

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/kernelight/kernelight/collector/internal/wire"
	"github.com/kernelight/kernelight/trace"
)

// answerTimeout is how long a worker may stay silent when it owes an answer.
const answerTimeout = 3 * time.Second

var errSilent = errors.New("it does not answer; it may be stopped or hung")

// link is a connection to a worker.
type link struct {
	*net.UnixConn
	pid int // from the kernel, not from the worker's word
}

func dial(ctx context.Context, address string) (*link, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", address)
	if err != nil {
		return nil, errors.New("it has exited")
	}
	l := &link{UnixConn: conn.(*net.UnixConn)}
	if l.pid, _, err = wire.Peer(l.UnixConn); err == nil && l.pid == 0 {
		err = errors.New("it is in another pid namespace")
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return l, nil
}

// expect reads a frame of the given type, or the worker's reason for refusing.
func (l *link) expect(wanted wire.Type) ([]byte, error) {
	if err := l.SetReadDeadline(time.Now().Add(answerTimeout)); err != nil {
		return nil, err
	}
	t, payload, err := wire.ReadFrame(l)
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, errSilent
	case err != nil:
		return nil, fmt.Errorf("it broke off: %w", err)
	case t == wire.Refusal:
		return nil, fmt.Errorf("%.500s", payload)
	case t != wanted:
		return nil, fmt.Errorf("it sent frame type %d out of turn", t)
	}
	return payload, l.SetReadDeadline(time.Time{})
}

func (l *link) readHello() (trace.Worker, error) {
	payload, err := l.expect(wire.Hello)
	if err != nil {
		return trace.Worker{}, err
	}
	version, description, err := wire.SplitNumbered(payload)
	if err == nil && version != wire.Version {
		return trace.Worker{}, fmt.Errorf("it speaks protocol version %d, and this Kernelight %d; upgrade the older one", version, wire.Version)
	}
	var w trace.Worker
	if err == nil {
		err = json.Unmarshal(description, &w)
	}
	if err != nil {
		return trace.Worker{}, fmt.Errorf("its greeting is malformed: %w", err)
	}
	// The rest is not the worker's to say.
	return trace.Worker{
		Engine: w.Engine, Role: w.Role, Replica: w.Replica, Rank: w.Rank, WorldSize: w.WorldSize, Ranks: w.Ranks,
		Device: w.Device, DeviceType: w.DeviceType, DeviceName: w.DeviceName, Versions: w.Versions,
	}, nil
}
