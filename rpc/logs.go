package rpc

import (
	"context"
	"io"
)

// ReadLogs calls read with the log of each container that where names, one at a time, whether or not the container
// still runs. If where names no container, it reads each host's kernel log. It starts no agent.
// The outcomes hold an error or nil for each target.
//
// It serves `kernelight diagnose`, and is not a stable API.
func ReadLogs(
	ctx context.Context, where Where, options ConnectOptions, read func(name string, log io.Reader) error,
) (outcomes []error, err error) {
	plan, err := where.plan()
	if err != nil {
		return nil, err
	}
	plan.ReadLog = read
	var cluster Cluster
	for _, connection := range options.applyTo(plan).ConnectAll(ctx) {
		link := newLink(connection, 1, ConnectOptions{})
		cluster = append(cluster, link)
		outcomes = append(outcomes, link.logError())
	}
	cluster.Close()
	return outcomes, ctx.Err()
}

// logError is Err for a link that was made to read a log, and so has no client even when it succeeds.
func (l Link) logError() error {
	if !l.lastCheck().Failed() {
		return nil
	}
	return l.Err()
}
