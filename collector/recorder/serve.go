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
	// bufferSize is the size of each of two buffers. One fills while the other is sent.
	bufferSize = 16 << 20
	// flushInterval is how often the buffers are swapped.
	flushInterval = 20 * time.Millisecond
	// lockTimeout is how long a new capture waits for the running one. One whose agent has just died ends in this time.
	lockTimeout = time.Second
	// acceptRetryDelay keeps a failing accept from using a whole core.
	acceptRetryDelay = 100 * time.Millisecond
	// An agent that takes nothing for this long has hung, and loses the capture.
	agentTimeout = 30 * time.Second
)

// acceptAgents serves each agent that may attach, until the listener is closed.
func (r *Recorder) acceptAgents() {
	for {
		conn, err := r.listener.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // Most likely the process is out of file descriptors.
			time.Sleep(acceptRetryDelay)
			continue
		}
		_ = conn.SetDeadline(time.Now().Add(agentTimeout)) // It fails only on a closed connection.
		// An abstract socket has no permissions of its own.
		if _, uid, err := wire.Peer(conn); err != nil || !mayAttach(uid, os.Geteuid()) {
			refuse(conn, fmt.Sprintf("permission denied: only its own user (uid %d) or root may attach", os.Geteuid()))
			continue
		}
		go r.serveAgent(conn)
	}
}

// mayAttach reports whether a peer is root or the process's own user.
func mayAttach(peerUID, ownUID int) bool { return peerUID == 0 || peerUID == ownUID }

// refuse sends the reason and hangs up. It cannot block, because the text fits the socket's empty buffer.
func refuse(conn net.Conn, reason string) {
	_ = wire.WriteFrame(conn, wire.Refusal, []byte(reason)) // The peer may have left.
	_ = conn.Close()
}

// serveAgent greets an agent, and runs a capture if the agent asks for one and no other is running.
func (r *Recorder) serveAgent(conn *net.UnixConn) {
	defer conn.Close()
	hello, err := json.Marshal(struct {
		Worker
		Busy bool `json:"busy"`
	}{r.worker, r.Recording()})
	if err != nil || wire.WriteFrame(conn, wire.Hello, wire.Numbered(wire.Version, hello)) != nil {
		return
	}
	frameType, payload, err := wire.ReadFrame(conn)
	if err != nil || frameType != wire.Start { // `ps` hangs up after the greeting.
		return
	}
	if version, _, err := wire.SplitNumbered(payload); err != nil || version != wire.Version {
		refuse(conn, fmt.Sprintf("it speaks protocol version %d, not %d", wire.Version, version))
		return
	}
	if !r.lockCapture() {
		refuse(conn, "another capture is recording it")
		return
	}
	defer func() { <-r.captureLock }()
	c := capture{Recorder: r, conn: conn}
	c.run()
}

// lockCapture takes captureLock, and returns false if a running capture keeps it for lockTimeout.
func (r *Recorder) lockCapture() bool {
	select {
	case r.captureLock <- struct{}{}:
		return true
	case <-time.After(lockTimeout):
		return false
	}
}

// capture sends a recorder's events to one agent.
type capture struct {
	*Recorder
	conn        *net.UnixConn
	spare       []byte // the buffer that is not being filled
	sentNames   int
	sentDropped uint64
}

// run records and sends events until the agent stops the capture or goes away, or the recorder is closed.
func (c *capture) run() {
	stop := make(chan struct{})
	_ = c.conn.SetReadDeadline(time.Time{})
	go func() { // Any frame counts as a Stop, and so does hanging up.
		_, _, _ = wire.ReadFrame(c.conn)
		close(stop)
	}()
	c.spare = make([]byte, 0, bufferSize)
	c.startRecording(make([]byte, 0, bufferSize))
	defer c.stopRecording()
	ticker := time.NewTicker(flushInterval)
	defer ticker.Stop()

	if c.send(wire.Started, nil) != nil {
		return
	}
	for stopping := false; !stopping; {
		select {
		case <-ticker.C:
		case <-stop:
			stopping = true
		case <-c.closing:
			stopping = true
		}
		if stopping {
			c.recording.Store(false)
		}
		if c.flush() != nil {
			return
		}
	}
	_ = c.send(wire.Done, nil) // Nothing is left to do about a failure.
}

// startRecording makes the recorder append its events to the buffer, and fixes the offset to the wall clock.
func (c *capture) startRecording(buffer []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	wall := time.Now()
	c.pending = buffer
	c.dropped = 0
	c.clockBaseUnixNS = wall.UnixNano() - int64(wall.Sub(clockBase))
	c.recording.Store(true)
}

// stopRecording makes the recorder dormant, and releases its buffer.
func (c *capture) stopRecording() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.recording.Store(false)
	c.pending = nil
}

// flush sends the new names, the count of dropped records and the pending records. It holds the lock only to swap
// the buffers, so the engine never waits for the socket.
func (c *capture) flush() error {
	c.mu.Lock()
	records, names, dropped := c.pending, c.names, c.dropped
	c.pending = c.spare[:0]
	c.spare = records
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

// send writes one frame, and fails if the agent takes longer than agentTimeout.
func (c *capture) send(t wire.Type, payload []byte) error {
	if err := c.conn.SetWriteDeadline(time.Now().Add(agentTimeout)); err != nil {
		return err
	}
	return wire.WriteFrame(c.conn, t, payload)
}
