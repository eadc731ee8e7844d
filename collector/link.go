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

// How long a worker may stay silent when it owes an answer. The probe has to
// wait for CUPTI, which can be slow both to start and to flush.
const (
	answerTimeout     = 3 * time.Second
	probeStartTimeout = 45 * time.Second
	probeStopTimeout  = 10 * time.Second
)

var (
	errSilent       = errors.New("it does not answer; it may be stopped or hung")
	errOtherPIDs    = errors.New("it is in another pid namespace")
	errOtherNetwork = errors.New("it is in another network namespace")
)

// link is a connection to a worker.
type link struct {
	*net.UnixConn
	pid int // from the kernel, not from the worker's word
}

func dial(ctx context.Context, at socket) (*link, error) {
	var conn net.Conn
	err := inNetworkOf(at.neighbour, func() (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, "unix", at.name)
		return err
	})
	if errors.Is(err, errOtherNetwork) {
		return nil, err
	}
	if err != nil {
		return nil, errors.New("it has exited")
	}
	l := &link{UnixConn: conn.(*net.UnixConn)}
	l.pid, _, err = wire.Peer(l.UnixConn)
	if err == nil && l.pid == 0 {
		err = errOtherPIDs
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return l, nil
}

// expect reads a frame of the given type, or the worker's reason for refusing.
func (l *link) expect(wanted wire.Type, timeout time.Duration) ([]byte, error) {
	if err := l.SetReadDeadline(time.Now().Add(timeout)); err != nil {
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

// hello is what a worker may say of itself.
type hello struct {
	Engine     string            `json:"engine"`
	Role       string            `json:"role"`
	Replica    string            `json:"replica"`
	Rank       trace.Optional    `json:"rank"`
	WorldSize  trace.Optional    `json:"world_size"`
	Ranks      map[string]int    `json:"ranks"`
	Device     trace.Optional    `json:"device"`
	DeviceType string            `json:"device_type"`
	DeviceName string            `json:"device_name"`
	Versions   map[string]string `json:"versions"`
	Busy       bool              `json:"busy"`
	Probe      *probeHello       `json:"probe"`
}

func (h hello) worker() trace.Worker {
	return trace.Worker{
		Engine: h.Engine, Role: h.Role, Replica: h.Replica, Rank: h.Rank, WorldSize: h.WorldSize, Ranks: h.Ranks,
		Device: h.Device, DeviceType: h.DeviceType, DeviceName: h.DeviceName, Versions: h.Versions,
	}
}

func (l *link) readHello() (h hello, err error) {
	payload, err := l.expect(wire.Hello, answerTimeout)
	if err != nil {
		return h, err
	}
	version, description, err := wire.SplitNumbered(payload)
	if err == nil && version != wire.Version {
		return h, fmt.Errorf(
			"it speaks protocol version %d, and this Kernelight %d; upgrade the older one",
			version,
			wire.Version,
		)
	}
	if err == nil {
		err = json.Unmarshal(description, &h)
	}
	if err != nil {
		return hello{}, fmt.Errorf("its greeting is malformed: %w", err)
	}
	return h, nil
}
