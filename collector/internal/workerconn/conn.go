// Package workerconn finds the sockets on which workers listen, connects to them, and reads their greetings.
package workerconn

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"regexp"
	"time"

	"github.com/kernelight/kernelight/collector/internal/proc"
	"github.com/kernelight/kernelight/collector/internal/wire"
)

// AnswerTimeout is how long a worker may stay silent when it owes an answer that does not depend on CUPTI.
const AnswerTimeout = 3 * time.Second

var (
	// ErrNoAnswer means that a worker stayed silent for too long.
	ErrNoAnswer = errors.New("it does not answer; it may be stopped or hung")
	// ErrOtherPIDNamespace means that a worker shares our network, but has no pid that we can see.
	ErrOtherPIDNamespace = errors.New("it is in another pid namespace")
)

// Socket is the address at which a worker listens.
type Socket struct {
	// Name is an abstract socket's name, which has a meaning only in one network namespace.
	Name string
	// NetworkPID is any process in that namespace, or proc.OwnNetwork.
	NetworkPID int
}

var socketName = regexp.MustCompile(`^` + regexp.QuoteMeta(wire.AddressPrefix) + `\w+$`)

// Sockets lists the workers' sockets in the network namespace of every visible process.
func Sockets() (sockets []Socket, err error) {
	networks, err := proc.Networks()
	for _, pid := range networks {
		for _, name := range proc.UnixSockets(pid, wire.AddressPrefix) {
			if socketName.MatchString(name) {
				sockets = append(sockets, Socket{Name: name, NetworkPID: pid})
			}
		}
	}
	return sockets, err
}

// Conn is a connection to a worker.
type Conn struct {
	*net.UnixConn
	// PID is the worker's pid. It comes from the kernel, so the worker cannot forge it.
	PID int
}

// Dial connects to a worker. It returns proc.ErrOtherNetwork or ErrOtherPIDNamespace for one that is out of reach.
func Dial(ctx context.Context, socket Socket) (*Conn, error) {
	var raw net.Conn
	err := proc.InNetwork(socket.NetworkPID, func() (err error) {
		raw, err = new(net.Dialer).DialContext(ctx, "unix", socket.Name)
		return err
	})
	if errors.Is(err, proc.ErrOtherNetwork) {
		return nil, err
	}
	if err != nil {
		return nil, errors.New("it has exited")
	}
	conn := &Conn{UnixConn: raw.(*net.UnixConn)}
	conn.PID, _, err = wire.Peer(conn.UnixConn)
	if err == nil && conn.PID == 0 {
		err = ErrOtherPIDNamespace
	}
	if err != nil {
		return nil, errors.Join(err, raw.Close())
	}
	return conn, nil
}

// Expect reads the next frame, which must have the wanted type, and returns its payload.
// If the worker sends a refusal in its place, the error holds the worker's reason.
func (c *Conn) Expect(wanted wire.Type, timeout time.Duration) ([]byte, error) {
	if err := c.SetReadDeadline(time.Now().Add(timeout)); err != nil {
		return nil, err
	}
	frameType, payload, err := wire.ReadFrame(c)
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, ErrNoAnswer
	case err != nil:
		return nil, fmt.Errorf("it broke off: %w", err)
	case frameType == wire.Refusal:
		return nil, fmt.Errorf("%.500s", payload)
	case frameType != wanted:
		return nil, fmt.Errorf("it sent frame type %d out of turn", frameType)
	}
	return payload, c.SetReadDeadline(time.Time{})
}
