package engine

import (
	"cmp"
	"fmt"
	"os/exec"
	"sync"
	"time"

	"github.com/kernelight/kernelight/engine/internal/mesh"
)

// followers are the processes of every rank but 0. Each exits when its links close.
type followers struct {
	commands []*exec.Cmd
	exited   sync.WaitGroup

	mu    sync.Mutex
	death error // of the first that did not exit cleanly
}

// startFollowers returns rank 0's links. It calls onExit as each follower exits.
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
			_ = socket.Close() // our copy would hide the follower's death from its peers
		}
	}
	if err != nil {
		links.Close()
		_ = f.wait() // they end because of err
		return nil, nil, err
	}
	return links, f, nil
}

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
			f.death = cmp.Or(f.death, fmt.Errorf("rank %d (pid %d) died: %w", rank, command.Process.Pid, err))
		}
	})
	return nil
}

// wait kills any follower that lingers, and returns the first unclean exit.
func (f *followers) wait() error {
	const grace = 700 * time.Millisecond // With the second that requests get, the engine then stops within 2 s.
	killer := time.AfterFunc(grace, func() {
		for _, command := range f.commands {
			_ = command.Process.Kill() // most have exited
		}
	})
	defer killer.Stop()
	f.exited.Wait()
	return f.death
}
