// Package engine is a small serving engine that runs on CPUs, so that all of
// Kernelight can be tried and tested with no GPU. It is no rival to vLLM.
package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"time"

	"github.com/kernelight/kernelight/collector/recorder"
	"github.com/kernelight/kernelight/engine/internal/api"
	"github.com/kernelight/kernelight/engine/internal/mesh"
	"github.com/kernelight/kernelight/engine/internal/model"
	"github.com/kernelight/kernelight/engine/internal/scheduler"
)

const maxRanks = 8

// Config describes an engine. Every rank gets the same.
type Config struct {
	TensorParallel int
	Seed           uint64 // of the weights
}

// Validate says what is wrong with the configuration, if anything.
func (c Config) Validate() error {
	if tp := c.TensorParallel; tp < 1 || tp > maxRanks || model.Heads%tp != 0 {
		return fmt.Errorf("the tensor-parallel size must divide the model's %d heads and be at most %d, which %d does not", model.Heads, maxRanks, tp)
	}
	return nil
}

// Serve runs rank 0 and the HTTP interface in this process, until ctx ends or
// a rank dies. follower returns a command that calls Follow for another rank.
func Serve(ctx context.Context, config Config, listener net.Listener, follower func(rank int) *exec.Cmd) error {
	if err := config.Validate(); err != nil {
		return err
	}
	running, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	links, ranks, err := startFollowers(config.TensorParallel, follower, func() { fail(mesh.ErrPeerGone) })
	if err != nil {
		return err
	}
	err = runRank(running, config, links, func(rank *model.Rank, r *recorder.Recorder) error {
		s := scheduler.New(rank, r)
		server := &http.Server{Handler: api.Handler(s, running.Done()), ReadHeaderTimeout: 10 * time.Second}
		go func() { fail(server.Serve(listener)) }()
		slog.Info("engine ready", "address", listener.Addr(), "tp", config.TensorParallel, "pid", os.Getpid())

		fail(s.Run(running))
		shutdown, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = server.Shutdown(shutdown) // gives failing requests time to say so
		return context.Cause(running)
	})
	death := ranks.wait()
	switch {
	case ctx.Err() != nil:
		return nil
	case death != nil:
		return death
	}
	return err
}

// Follow runs a rank other than 0, in a process that Serve started, until
// another rank exits or ctx ends.
func Follow(ctx context.Context, config Config, rank int) error {
	const firstInherited = 3 // after the standard streams
	if rank >= config.TensorParallel {
		return fmt.Errorf("an engine of %d rank(s) has no rank %d", config.TensorParallel, rank)
	}
	var sockets []*os.File
	for i := range config.TensorParallel - 1 {
		sockets = append(sockets, os.NewFile(uintptr(firstInherited+i), "link"))
	}
	links, err := mesh.Join(rank, sockets)
	if err != nil {
		return fmt.Errorf("rank %d has no links to the others, so the engine did not start it: %w", rank, err)
	}
	err = runRank(ctx, config, links, func(rank *model.Rank, _ *recorder.Recorder) error { return rank.Follow() })
	switch {
	case ctx.Err() != nil:
		return fmt.Errorf("rank %d was told to stop", rank)
	case errors.Is(err, mesh.ErrPeerGone): // the usual end; rank 0 reports any that is not
		return nil
	}
	return err
}

// runRank calls work once every rank is ready, and can be attached to.
func runRank(ctx context.Context, config Config, links *mesh.Mesh, work func(*model.Rank, *recorder.Recorder) error) error {
	defer links.Close()
	defer context.AfterFunc(ctx, links.Close)()
	r, err := recorder.Start(recorder.Worker{
		Engine: "kernelight", Rank: new(links.Rank()), WorldSize: links.Size(), Ranks: map[string]int{"tp": links.Rank()},
		DeviceType: "cpu", DeviceName: "CPU", Versions: map[string]string{"go": runtime.Version()},
	})
	if err != nil {
		return err
	}
	defer r.Close()
	rank := model.NewRank(config.Seed, links, r)
	if err := links.AllReduce(make([]float32, 1)); err != nil {
		return err
	}
	return work(rank, r)
}
