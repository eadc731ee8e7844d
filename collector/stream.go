package collector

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

	"github.com/kernelight/kernelight/collector/internal/wire"
	"github.com/kernelight/kernelight/trace"
)

// Sink takes what a capture yields. It must be safe for concurrent use.
type Sink interface {
	// NewWorkerID returns an id that the capture has not used.
	NewWorkerID() int32
	SetWorker(trace.Worker)
	// Add may block, and must copy what it keeps.
	Add(*trace.Event)
	Warn(trace.Warning)
	// SetStatus says what the capture is waiting for.
	SetStatus(string)
}

// Stream is a running capture of one process.
type Stream struct {
	process     Process
	link        *link
	decoder     decoder
	stopTimeout atomic.Int64 // a time.Duration
	stopping    atomic.Bool
	stopMu      sync.Mutex // keeps Stop from undoing the deadline of StopWithin
}

// Attach starts recording a process that Discover returned. With deviceOnly, it
// may leave out all but device work.
func Attach(ctx context.Context, process Process, deviceOnly bool) (*Stream, error) {
	if process.injectable {
		return nil, errors.New(process.Obstacle + ". You can " + offerInjection)
	}
	if process.worthRetrying {
		process.Via = "probe"
	} else if process.Obstacle != "" {
		return nil, errors.New(process.Obstacle)
	}
	if err := process.checkProbeMayStart(); err != nil {
		return nil, err
	}
	l, err := dial(ctx, process.socket)
	if err != nil {
		return nil, err
	}
	s := &Stream{process: process, link: l}
	s.stopTimeout.Store(int64(answerTimeout))
	s.decoder.in = bufio.NewReaderSize(patientReader{s}, readBufferSize)
	if err := s.start(deviceOnly); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return s, nil
}

func (s *Stream) start(deviceOnly bool) error {
	var flags uint32
	if deviceOnly {
		flags = wire.StartDeviceOnly
	}
	timeout := answerTimeout
	if s.process.Via == "probe" {
		timeout, s.decoder.interpreter = probeStartTimeout, newInterpreter()
		s.stopTimeout.Store(int64(probeStopTimeout))
	}
	if _, err := s.link.readHello(); err != nil {
		return err
	}
	if err := wire.WriteFrame(
		s.link,
		wire.Start,
		wire.Numbered(wire.Version, binary.LittleEndian.AppendUint32(nil, flags)),
	); err != nil {
		return err
	}
	payload, err := s.link.expect(wire.Started, timeout)
	var started struct {
		Versions map[string]string `json:"versions"`
		Clock    json.RawMessage   `json:"clock"`
		Injected bool              `json:"injected"`
	}
	if w := &s.process.Worker; json.Unmarshal(payload, &started) == nil { // it may be empty
		w.Versions = maps.Clone(w.Versions)
		for name, version := range started.Versions {
			setVersion(w, name, version)
		}
		if started.Clock != nil {
			w.Details = map[string]json.RawMessage{"clock": started.Clock}
			if started.Injected {
				w.Details["injected"], _ = json.Marshal(struct {
					Pause time.Duration `json:"pause_ns,omitempty"`
				}{s.process.injectionPause})
			}
		}
	}
	return err
}

// Run passes the process's events to the sink under the given worker id, and
// returns nil once the process has sent everything after Stop.
func (s *Stream) Run(sink Sink, id int32) error { return s.run(newWorkerSet(&s.process, id, sink)) }

func (s *Stream) run(workers *workerSet) error {
	sink, droppedBefore := workers.sink, workers.first.Dropped
	report := func() { workers.setDropped(droppedBefore + s.decoder.dropped + s.decoder.unusable) }
	defer report()
	s.decoder.onNews = func(warning *trace.Warning) {
		report()
		if warning != nil {
			warning.Message = s.process.String() + ": " + warning.Message
			sink.Warn(*warning)
		}
	}
	var event trace.Event
	for {
		if err := s.decoder.next(&event); err != nil {
			return s.explain(err)
		}
		workers.assign(&event)
		sink.Add(&event)
	}
}

func (s *Stream) explain(err error) error {
	switch {
	case errors.Is(err, errDone) && s.stopping.Load():
		return nil
	case errors.Is(err, errDone):
		return errors.New("it shut down")
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, syscall.ECONNRESET):
		return errors.New("it died or hung up")
	case errors.Is(err, os.ErrDeadlineExceeded):
		return errSilent
	}
	return err
}

// Stop asks the process to send what it still holds, and go dormant. It may be
// called while Run is.
func (s *Stream) Stop() {
	s.stopMu.Lock()
	defer s.stopMu.Unlock()
	wasStopping := s.stopping.Swap(true)
	// If either fails the worker has gone, and Run says so.
	_ = s.link.SetDeadline(s.stopDeadline())
	if !wasStopping {
		_ = wire.WriteFrame(s.link, wire.Stop, nil)
	}
}

// StopWithin is Stop with another limit on how long the process may stay silent. It may follow Stop.
func (s *Stream) StopWithin(silence time.Duration) {
	s.stopTimeout.Store(int64(silence))
	s.Stop()
}

func (s *Stream) stopDeadline() time.Time { return time.Now().Add(time.Duration(s.stopTimeout.Load())) }

// Close hangs up, which also sends the process dormant.
func (s *Stream) Close() error { return s.link.Close() }

// patientReader lets a stopping worker take as long as it keeps sending.
type patientReader struct{ *Stream }

func (r patientReader) Read(into []byte) (int, error) {
	if r.stopping.Load() {
		_ = r.link.SetReadDeadline(r.stopDeadline()) // Read reports a closed link
	}
	return r.link.Read(into)
}
