package engine

import (
	"cmp"
	"fmt"
	"os/exec"
	"sync"
	"time"

	"github.com/kernelight/kernelight/engine/internal/mesh"
)

// followers are the processes of every rank but 0. Each exits when its links to the other ranks close.
type followers struct {
	commands []*exec.Cmd
	exited   sync.WaitGroup

	mu           sync.Mutex
	firstFailure error // It describes the first follower that did not exit cleanly.
}

// startFollowers starts every rank but 0, and returns rank 0's links to them.
// It calls onExit as each follower exits.
func startFollowers(ranks int, command func(rank int) *exec.Cmd, onExit func()) (*mesh.Mesh, *followers, error) {
	sockets, err := mesh.Sockets(ranks)
	if err != nil {
		return nil, nil, err
	}
	links, err := mesh.Join(0, sockets[0])
	if err != nil {
		return nil, nil, err
	}
	f := &followers{}
	for rank := 1; rank < ranks; rank++ {
		if err == nil {
			follower := command(rank)
			follower.ExtraFiles = sockets[rank]
			err = f.start(rank, follower, onExit)
		}
		for _, socket := range sockets[rank] {
			_ = socket.Close() // An open copy here would hide the follower's death from its peers.
		}
	}
	if err != nil {
		links.Close()
		_ = f.wait() // They exit because of err, which is the error to report.
		return nil, nil, err
	}
	return links, f, nil
}

// start starts one follower, and records its failure when it exits.
func (f *followers) start(rank int, command *exec.Cmd, onExit func()) error {
	if err := command.Start(); err != nil {
		return fmt.Errorf("cannot start rank %d: %w", rank, err)
	}
	f.commands = append(f.commands, command)
	f.exited.Go(func() {
		defer onExit()
		if err := command.Wait(); err != nil {
			f.mu.Lock()
			defer f.mu.Unlock()
			failure := fmt.Errorf("rank %d (pid %d) died: %w", rank, command.Process.Pid, err)
			f.firstFailure = cmp.Or(f.firstFailure, failure)
		}
	})
	return nil
}

// wait waits for every follower to exit, and kills any that takes too long. It returns the first unclean exit.
func (f *followers) wait() error {
	const grace = 700 * time.Millisecond // Together with shutdownGrace, the engine stops within 2 s.
	killer := time.AfterFunc(grace, func() {
		for _, command := range f.commands {
			_ = command.Process.Kill() // This fails for those that have already exited.
		}
	})
	defer killer.Stop()
	f.exited.Wait()
	return f.firstFailure
}
