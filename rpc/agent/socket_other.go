//go:build !linux

package agent

import (
	"context"
	"errors"
	"net"
)

// listenPrivately always fails, because workers can be recorded only on Linux.
func listenPrivately(context.Context, string) (net.Listener, error) {
	return nil, errors.New("the agent runs only on Linux")
}
