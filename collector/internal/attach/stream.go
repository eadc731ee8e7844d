// Package attach records one worker process: it starts a capture over the worker's socket, and decodes the
// records that the probe or the recorder sends into a trace's events.
package attach

import (
	"bufio"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/kernelight/kernelight/collector/internal/discovery"
	"github.com/kernelight/kernelight/collector/internal/sink"
	"github.com/kernelight/kernelight/collector/internal/wire"
	"github.com/kernelight/kernelight/collector/internal/workerconn"
	"github.com/kernelight/kernelight/trace"
)

// The probe gets longer to answer than the recorder, because CUPTI can be slow both to start and to flush.
const (
	probeStartTimeout = 45 * time.Second
	probeStopTimeout  = 10 * time.Second
)

// Stream is a running capture of one process.
type Stream struct {
	process discovery.Process
	conn    *workerconn.Conn
	decoder decoder

	stopping atomic.Bool
	// stopTimeout is the time.Duration for which the worker may stay silent once it has been asked to stop.
	stopTimeout atomic.Int64
	stopMu      sync.Mutex // It keeps Stop from undoing the deadline of a concurrent StopWithin.
}

// Start begins to record a process. With deviceOnly, the worker may leave out everything but device work.
// The caller must call Close.
func Start(ctx context.Context, process discovery.Process, deviceOnly bool) (*Stream, error) {
	if err := process.CheckAttachable(); err != nil {
		return nil, err
	}
	conn, err := workerconn.Dial(ctx, process.Socket)
	if err != nil {
		return nil, err
	}
	s := &Stream{process: process, conn: conn}
	s.decoder.in = bufio.NewReaderSize(keepAliveReader{s}, readBufferSize)
	if err := s.handshake(deviceOnly); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return s, nil
}

// handshake reads the worker's Hello, sends Start, and waits for Started.
func (s *Stream) handshake(deviceOnly bool) error {
	startTimeout := workerconn.AnswerTimeout
	s.stopTimeout.Store(int64(workerconn.AnswerTimeout))
	if s.process.Probe != nil {
		startTimeout = probeStartTimeout
		s.stopTimeout.Store(int64(probeStopTimeout))
		s.decoder.normalizer = newNormalizer()
	}
	if _, err := s.conn.ReadHello(); err != nil {
		return err
	}
	var flags uint32
	if deviceOnly {
		flags = wire.StartDeviceOnly
	}
	request := wire.Numbered(wire.Version, binary.LittleEndian.AppendUint32(nil, flags))
	if err := wire.WriteFrame(s.conn, wire.Start, request); err != nil {
		return err
	}
	payload, err := s.conn.Expect(wire.Started, startTimeout)
	if err != nil {
		return err
	}
	s.applyStarted(payload)
	return nil
}

// applyStarted adds to the worker's description what the probe learns only once it has loaded CUPTI.
func (s *Stream) applyStarted(payload []byte) {
	var started struct {
		Versions map[string]string `json:"versions"`
		Clock    json.RawMessage   `json:"clock"`
		Injected bool              `json:"injected"`
	}
	if json.Unmarshal(payload, &started) != nil { // The recorder's payload is empty.
		return
	}
	worker := &s.process.Worker
	worker.Versions = maps.Clone(worker.Versions) // The caller's Process shares the map.
	for component, version := range started.Versions {
		discovery.SetVersion(worker, component, version)
	}
	if started.Clock == nil {
		return
	}
	worker.Details = map[string]json.RawMessage{"clock": started.Clock}
	if started.Injected {
		worker.Details["injected"], _ = json.Marshal(struct {
			Pause time.Duration `json:"pause_ns,omitempty"`
		}{s.process.InjectionPause})
	}
}

// NewWorkerSet declares the process to the sink as a worker with the given id. The set is for Run, of this
// stream and of any later stream of the same process.
func (s *Stream) NewWorkerSet(id int32, out sink.Sink) *WorkerSet {
	set := &WorkerSet{process: &s.process, sink: out, primary: s.process.Worker, others: map[trace.Optional]int32{}}
	set.primary.ID = id
	out.SetWorker(set.primary)
	return set
}

// Run passes the process's events and warnings to the set's sink. It returns nil once the process has sent
// everything after Stop, and otherwise says why the stream ended.
func (s *Stream) Run(workers *WorkerSet) error {
	droppedEarlier := workers.primary.Dropped
	reportDropped := func() {
		workers.setDropped(droppedEarlier + s.decoder.droppedByWorker + s.decoder.invalidRecords)
	}
	defer reportDropped()
	s.decoder.onDropped = reportDropped
	s.decoder.onWarning = func(warning trace.Warning) {
		reportDropped()
		warning.Message = s.process.String() + ": " + warning.Message
		workers.sink.Warn(warning)
	}
	var event trace.Event
	for {
		if err := s.decoder.next(&event); err != nil {
			return s.explainEnd(err)
		}
		workers.assign(&event)
		workers.sink.Add(&event)
	}
}

// explainEnd turns the decoder's last error into a reason for the user, or nil if the stream ended as it was asked to.
func (s *Stream) explainEnd(err error) error {
	switch {
	case errors.Is(err, errDone) && s.stopping.Load():
		return nil
	case errors.Is(err, errDone):
		return errors.New("it shut down")
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, syscall.ECONNRESET):
		return errors.New("it died or hung up")
	case errors.Is(err, os.ErrDeadlineExceeded):
		return workerconn.ErrNoAnswer
	}
	return err
}

// Stop asks the process to send the records that it still holds, and then to stop recording.
// It may be called while Run is running.
func (s *Stream) Stop() {
	s.stopMu.Lock()
	defer s.stopMu.Unlock()
	wasStopping := s.stopping.Swap(true)
	// If either call fails the worker has gone, and Run says so.
	_ = s.conn.SetDeadline(s.stopDeadline())
	if !wasStopping {
		_ = wire.WriteFrame(s.conn, wire.Stop, nil)
	}
}

// StopWithin is like Stop, but sets how long the process may stay silent. It may be called after Stop.
func (s *Stream) StopWithin(maxSilence time.Duration) {
	s.stopTimeout.Store(int64(maxSilence))
	s.Stop()
}

// stopDeadline returns the time by which a stopping worker must send its next bytes.
func (s *Stream) stopDeadline() time.Time { return time.Now().Add(time.Duration(s.stopTimeout.Load())) }

// Close hangs up, which also makes the process stop recording.
func (s *Stream) Close() error { return s.conn.Close() }

// keepAliveReader renews the stop deadline before each read, so that a stopping worker may take as long as it
// keeps sending.
type keepAliveReader struct{ stream *Stream }

func (r keepAliveReader) Read(into []byte) (int, error) {
	if r.stream.stopping.Load() {
		_ = r.stream.conn.SetReadDeadline(r.stream.stopDeadline()) // Read reports a closed connection.
	}
	return r.stream.conn.Read(into)
}
