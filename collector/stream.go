package collector

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/kernelight/kernelight/collector/internal/wire"
	"github.com/kernelight/kernelight/trace"
)

// Stream is a running capture of one worker. One goroutine calls Next; the
// other methods may be called from any.
type Stream struct {
	link     *link
	decoder  decoder
	stopping atomic.Bool
}

// Attach starts recording a process that Discover returned.
func Attach(ctx context.Context, process Process) (*Stream, error) {
	if process.Obstacle != "" {
		return nil, errors.New(process.Obstacle)
	}
	l, err := dial(ctx, process.address)
	if err != nil {
		return nil, err
	}
	if _, err = l.readHello(); err == nil {
		err = wire.WriteFrame(l, wire.Start, wire.Numbered(wire.Version, nil))
	}
	if err == nil {
		_, err = l.expect(wire.Started)
	}
	if err != nil {
		return nil, errors.Join(err, l.Close())
	}
	s := &Stream{link: l}
	s.decoder.in = bufio.NewReaderSize(patientReader{s}, readBufferSize)
	s.decoder.device = process.Worker.Device
	return s, nil
}

// Next fills in the next event.
// It returns io.EOF once the worker has sent everything.
func (s *Stream) Next(event *trace.Event) error {
	err := s.decoder.next(event)
	switch {
	case err == nil:
		return nil
	case errors.Is(err, errDone) && s.stopping.Load():
		return io.EOF
	case errors.Is(err, errDone):
		return errors.New("it shut down")
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, syscall.ECONNRESET):
		return errors.New("it died or hung up")
	case errors.Is(err, os.ErrDeadlineExceeded):
		return errSilent
	}
	return err
}

// Dropped returns how many records have been lost so far.
func (s *Stream) Dropped() int64 { return s.decoder.dropped.Load() + s.decoder.unusable.Load() }

// Stop asks the worker to send what it still holds, and go dormant.
func (s *Stream) Stop() {
	s.stopping.Store(true)
	// If either fails the worker has gone, and Next says so.
	_ = s.link.SetDeadline(time.Now().Add(answerTimeout))
	_ = wire.WriteFrame(s.link, wire.Stop, nil)
}

// Close hangs up, which also sends the worker dormant.
func (s *Stream) Close() error { return s.link.Close() }

// patientReader lets a stopping worker take as long as it keeps sending.
type patientReader struct{ *Stream }

func (r patientReader) Read(into []byte) (int, error) {
	if r.stopping.Load() {
		_ = r.link.SetReadDeadline(time.Now().Add(answerTimeout)) // Read reports a closed link
	}
	return r.link.Read(into)
}
