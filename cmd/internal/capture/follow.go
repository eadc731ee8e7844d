package capture

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"sync"
	"time"

	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/internal/scratch"
	"github.com/kernelight/kernelight/rpc"
	"github.com/kernelight/kernelight/trace"
)

// feedEvents bounds a feed's disk and its readers' time, however busy the workers are.
const feedEvents = 10_000_000

const untilStopped = 365 * 24 * time.Hour

// Feed is a recording that keeps only its latest events.
type Feed struct {
	writer *trace.Writer
	keep   time.Duration
	ended  context.Context
}

// Recent returns what it keeps.
func (f *Feed) Recent() (*trace.Reader, error) {
	if f.Err() != nil { // its last events must not age away
		return f.writer.Recent(untilStopped, feedEvents)
	}
	return f.writer.Recent(f.keep, feedEvents)
}

// Err is nil until the recording ends, and then says why.
func (f *Feed) Err() error { return context.Cause(f.ended) }

// Follow records into a feed while use runs, or for options.Duration if that is set. It leaves nothing on disk.
func Follow(
	ctx context.Context,
	options Options,
	keep time.Duration,
	out *console.Console,
	use func(*Feed) error,
) error {
	folder, err := scratch.Temp("live")
	if err != nil {
		return err
	}
	defer func() { _ = folder.Remove() }() // A later run removes what stays.
	writer, err := trace.Create(filepath.Join(folder.Path, "live.trace"), trace.WriteOptions{})
	if err != nil {
		return err
	}
	defer writer.Abort()
	cluster, err := options.Route.reach(ctx, out)
	if err != nil {
		return err
	}
	defer cluster.Close()

	begun := make(chan struct{})
	begin := sync.OnceFunc(func() { close(begun) })
	options.Progress = func(rpc.Progress) { begin() }
	options.Duration = cmp.Or(options.Duration, untilStopped)
	ended, end := context.WithCancelCause(context.Background())
	feed := &Feed{writer, keep, ended}
	recording, stop := context.WithCancel(ctx)
	var group sync.WaitGroup
	defer group.Wait()
	defer stop()
	group.Go(func() {
		result, err := cluster.Record(recording, writer, options.RecordOptions)
		why := "the workers have exited"
		if result.Elapsed >= options.Duration*9/10 {
			why = "its time is up"
		}
		end(cmp.Or(err, ctx.Err(), errors.New(why)))
	})
	group.Go(feed.expire)
	select {
	case <-begun:
		return use(feed)
	case <-ended.Done():
		return feed.Err()
	}
}

// expire keeps the feed within its bounds while nobody reads it.
func (f *Feed) expire() {
	for {
		select {
		case <-time.After(2 * time.Second):
		case <-f.ended.Done():
			return
		}
		if reader, err := f.Recent(); err == nil { // the recording meets the same error
			_ = reader.Close()
		}
	}
}
