package recorder

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/kernelight/kernelight/collector/internal/wire"
)

const (
	bufferSize    = 16 << 20 // one fills while the other is sent
	flushInterval = 20 * time.Millisecond
	// An agent that takes nothing for this long has hung, and loses the capture.
	agentTimeout = 30 * time.Second
)

func (r *Recorder) accept() {
	for {
		conn, err := r.listener.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // out of file descriptors, most likely
			time.Sleep(100 * time.Millisecond)
			continue
		}
		_ = conn.SetDeadline(time.Now().Add(agentTimeout)) // fails only on a closed connection
		// An abstract socket has no permissions of its own.
		if _, uid, err := wire.Peer(conn); err != nil || !mayAttach(uid, os.Geteuid()) {
			refuse(conn, fmt.Sprintf("permission denied: only its own user (uid %d) or root may attach", os.Geteuid()))
			continue
		}
		go r.serve(conn)
	}
}

func mayAttach(peerUID, ownUID int) bool { return peerUID == 0 || peerUID == ownUID }

// refuse cannot block: the text fits the socket's empty buffer.
func refuse(conn net.Conn, reason string) {
	_ = wire.WriteFrame(conn, wire.Refusal, []byte(reason)) // the peer may have left
	_ = conn.Close()
}

func (r *Recorder) serve(conn *net.UnixConn) {
	defer conn.Close()
	hello, err := json.Marshal(struct {
		Worker
		Busy bool `json:"busy"`
	}{r.worker, r.Recording()})
	if err != nil || wire.WriteFrame(conn, wire.Hello, wire.Numbered(wire.Version, hello)) != nil {
		return
	}
	t, payload, err := wire.ReadFrame(conn)
	if err != nil || t != wire.Start { // `ps` only looks
		return
	}
	if version, _, err := wire.SplitNumbered(payload); err != nil || version != wire.Version {
		refuse(conn, fmt.Sprintf("it speaks protocol version %d, not %d", wire.Version, version))
		return
	}
	if !r.takeSlot() {
		refuse(conn, "another capture is recording it")
		return
	}
	defer func() { <-r.slot }()
	(&capture{Recorder: r, conn: conn}).run()
}

// takeSlot waits a moment, since a capture whose agent has just died is about to end.
func (r *Recorder) takeSlot() bool {
	select {
	case r.slot <- struct{}{}:
		return true
	case <-time.After(time.Second):
		return false
	}
}

// capture sends a recorder's events to one agent.
type capture struct {
	*Recorder
	conn        *net.UnixConn
	spare       []byte
	sentNames   int
	sentDropped uint64
}

func (c *capture) run() {
	stop := make(chan struct{})
	_ = c.conn.SetReadDeadline(time.Time{})
	go func() { // any frame is a Stop, and so is hanging up
		_, _, _ = wire.ReadFrame(c.conn)
		close(stop)
	}()
	c.spare = make([]byte, 0, bufferSize)
	c.begin(make([]byte, 0, bufferSize))
	defer c.end()
	ticker := time.NewTicker(flushInterval)
	defer ticker.Stop()

	for err := c.send(wire.Started, nil); err == nil; err = c.flush() {
		select {
		case <-ticker.C:
			continue
		case <-stop:
		case <-c.closing:
		}
		c.recording.Store(false)
		if c.flush() == nil {
			_ = c.send(wire.Done, nil) // nothing is left to do about a failure
		}
		return
	}
}

func (c *capture) begin(buffer []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	wall := time.Now()
	c.pending, c.dropped, c.epoch = buffer, 0, wall.UnixNano()-int64(wall.Sub(clockBase))
	c.recording.Store(true)
}

func (c *capture) end() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.recording.Store(false)
	c.pending = nil
}

// flush holds the lock only to swap buffers.
func (c *capture) flush() error {
	c.mu.Lock()
	records, names, dropped := c.pending, c.names, c.dropped
	c.pending, c.spare = c.spare[:0], records
	c.mu.Unlock()

	for ; c.sentNames < len(names); c.sentNames++ {
		if err := c.send(wire.Name, wire.Numbered(uint32(c.sentNames), []byte(names[c.sentNames]))); err != nil {
			return err
		}
	}
	if dropped != c.sentDropped {
		c.sentDropped = dropped
		if err := c.send(wire.Dropped, binary.LittleEndian.AppendUint64(nil, dropped)); err != nil {
			return err
		}
	}
	if len(records) == 0 {
		return nil
	}
	return c.send(wire.Records, records)
}

func (c *capture) send(t wire.Type, payload []byte) error {
	if err := c.conn.SetWriteDeadline(time.Now().Add(agentTimeout)); err != nil {
		return err
	}
	return wire.WriteFrame(c.conn, t, payload)
}
