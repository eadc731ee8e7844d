// Package engine is a small serving engine that runs on CPUs, so that all of
// Kernelight can be tried and tested with no GPU. It is no rival to vLLM.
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

// Serve runs rank 0 and the HTTP interface in this process, until ctx ends or
// a rank dies. follower returns a command that calls Follow for another rank.
func Serve(ctx context.Context, config Config, listener net.Listener, follower func(rank int) *exec.Cmd) error {
	settings, err := config.settings()
	if err == nil && config.Sysfs != "" {
		err = rails.MakeSysfs(config.Sysfs, config.rails())
	}
	if err != nil {
		return err
	}
	running, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	links, ranks, err := startFollowers(settings.Ranks(), follower, func() { fail(mesh.ErrPeerGone) })
	if err != nil {
		return err
	}
	err = runRank(running, config, settings, links, func(m member) error {
		s := scheduler.New(config.limits(settings), m, m.recorder)
		server := newServer(
			config,
			settings,
			&api.Server{
				Scheduler:     s,
				Stopped:       running.Done(),
				E2ETimeout:    config.E2ETimeout,
				KeepAbandoned: config.KeepAbandoned,
			},
			m.railPorts,
		)
		go func() { fail(server.Serve(listener)) }()
		slog.Info(
			"engine ready",
			"address",
			listener.Addr(),
			"tp",
			config.TensorParallel,
			"pid",
			os.Getpid(),
			"role",
			cmp.Or(config.Role, "both"),
			"layers",
			settings.Split,
			"experts",
			settings.Experts,
			"ep",
			config.ExpertParallel,
			"kv_tokens",
			settings.CacheBlocks*model.BlockSize,
			"e2e_timeout",
			config.E2ETimeout,
			"keep_alive",
			server.IdleTimeout,
			"cancel",
			!config.KeepAbandoned,
		)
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

func newServer(config Config, settings model.Settings, routes *api.Server, railPorts []int32) *http.Server {
	switch terms := (api.Terms{Shape: settings.Shape, Rails: config.rails()}); config.Role {
	case "prefill":
		routes.Lender = &api.Lender{
			Terms:  terms,
			Source: model.Source{Tensor: settings.Tensor, Split: settings.Split, Ports: railPorts},
		}
	case "decode":
		routes.Borrower = &api.Borrower{
			Terms: terms,
			URL:   strings.TrimSuffix(strings.TrimRight(config.PrefillURL, "/"), "/v1"),
		}
	}
	// vLLM and SGLang also close a connection after 5 idle seconds.
	return &http.Server{
		Handler:           routes.Handler(),
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       cmp.Or(config.KeepAlive, 5*time.Second),
	}
}

// Follow runs a rank other than 0, in a process that Serve started, until
// another rank exits or ctx ends.
func Follow(ctx context.Context, config Config, rank int) error {
	const firstInherited = 3 // after the standard streams
	settings, err := config.settings()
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
	err = runRank(ctx, config, settings, links, func(m member) error { return m.Follow() })
	switch {
	case ctx.Err() != nil:
		return fmt.Errorf("rank %d was told to stop", rank)
	case errors.Is(err, mesh.ErrPeerGone): // the usual end; rank 0 reports any that is not
		return nil
	}
	return err
}
