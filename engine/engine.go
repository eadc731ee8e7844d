// Package engine is a small serving engine that runs on CPUs, so that all of Kernelight can be tried
// and tested without a GPU. It exists for `kernelight serve` and is not a stable API.
package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/kernelight/kernelight/engine/internal/api"
	"github.com/kernelight/kernelight/engine/internal/mesh"
	"github.com/kernelight/kernelight/engine/internal/model"
	"github.com/kernelight/kernelight/engine/internal/rails"
	"github.com/kernelight/kernelight/engine/internal/scheduler"
)

const (
	// shutdownGrace gives failing requests time to tell their clients before the server closes.
	shutdownGrace = time.Second
	// readHeaderTimeout stops a silent client from holding a connection forever.
	readHeaderTimeout = 10 * time.Second
)

// Serve runs rank 0 and the HTTP interface in this process, until ctx ends or a rank dies.
// followerCommand returns a command that calls Follow for one of the other ranks.
func Serve(ctx context.Context, config Config, listener net.Listener, followerCommand func(rank int) *exec.Cmd) error {
	settings, err := config.modelSettings()
	if err != nil {
		return err
	}
	if config.Sysfs != "" {
		if err := rails.MakeSysfs(config.Sysfs, config.railCount()); err != nil {
			return err
		}
	}
	running, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	links, others, err := startFollowers(settings.Ranks(), followerCommand, func() { stop(mesh.ErrPeerGone) })
	if err != nil {
		return err
	}
	err = runRank(running, config, settings, links, func(rank readyRank) error {
		routes := newRoutes(config, settings, rank, running.Done())
		server := &http.Server{
			Handler:           routes.Handler(),
			ReadHeaderTimeout: readHeaderTimeout,
			IdleTimeout:       cmp.Or(config.KeepAlive, defaultKeepAlive),
		}
		go func() { stop(server.Serve(listener)) }()
		logReady(config, settings, listener.Addr())
		stop(routes.Scheduler.Run(running))

		shutdown, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownGrace)
		defer cancel()
		_ = server.Shutdown(shutdown) // The engine stops whether or not every request has ended.
		return context.Cause(running)
	})
	followerErr := others.wait()
	if ctx.Err() != nil {
		return nil
	}
	return cmp.Or(followerErr, err)
}

// logReady writes the log line that gives the engine's address and settings.
func logReady(config Config, settings model.Settings, address net.Addr) {
	slog.Info("engine ready",
		"address", address,
		"tp", config.TensorParallel,
		"pid", os.Getpid(),
		"role", cmp.Or(config.Role, "both"),
		"layers", settings.StageLayers,
		"experts", settings.Experts,
		"ep", config.ExpertParallel,
		"kv_tokens", settings.CacheBlocks*model.BlockSize,
		"e2e_timeout", config.E2ETimeout,
		"keep_alive", cmp.Or(config.KeepAlive, defaultKeepAlive),
		"cancel", !config.KeepAbandoned)
}

// newRoutes builds rank 0's scheduler and HTTP routes, with the side of the KV transfer that its role needs.
func newRoutes(config Config, settings model.Settings, rank readyRank, stopped <-chan struct{}) *api.Server {
	routes := &api.Server{
		Scheduler:     scheduler.New(config.schedulerLimits(settings), rank, rank.recorder),
		Stopped:       stopped,
		E2ETimeout:    config.E2ETimeout,
		KeepAbandoned: config.KeepAbandoned,
	}
	spec := api.TransferSpec{Spec: settings.Spec, Rails: config.railCount()}
	switch config.Role {
	case "prefill":
		routes.Producer = &api.KVProducer{
			Spec:     spec,
			RemoteKV: model.RemoteKV{Layout: settings.Layout, Ports: rank.railPorts},
		}
	case "decode":
		baseURL := strings.TrimSuffix(strings.TrimRight(config.PrefillURL, "/"), "/v1")
		routes.Consumer = &api.KVConsumer{Spec: spec, URL: baseURL}
	}
	return routes
}

// Follow runs a rank other than 0, in a process that Serve started, until
// another rank exits or ctx ends.
func Follow(ctx context.Context, config Config, rank int) error {
	const firstInherited = 3 // Inherited files are numbered after the three standard streams.
	settings, err := config.modelSettings()
	if err != nil {
		return err
	}
	if rank >= settings.Ranks() {
		return fmt.Errorf("an engine of %d rank(s) has no rank %d", settings.Ranks(), rank)
	}
	var sockets []*os.File
	for i := range settings.Ranks() - 1 {
		sockets = append(sockets, os.NewFile(uintptr(firstInherited+i), "link"))
	}
	links, err := mesh.Join(rank, sockets)
	if err != nil {
		return fmt.Errorf("rank %d has no links to the others, so the engine did not start it: %w", rank, err)
	}
	err = runRank(ctx, config, settings, links, readyRank.RunFollower)
	switch {
	case ctx.Err() != nil:
		return fmt.Errorf("rank %d was told to stop", rank)
	case errors.Is(err, mesh.ErrPeerGone): // This is the normal end. Rank 0 reports the cause if a rank died.
		return nil
	}
	return err
}
