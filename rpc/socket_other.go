//go:build !linux

package rpc

import (
	"context"
	"errors"
	"net"
)

func listenPrivately(context.Context, string) (net.Listener, error) {
	return nil, errors.New("the agent runs only on Linux")
}
