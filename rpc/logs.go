package rpc

import (
	"context"
	"io"
)

// ReadLogs passes to read, one at a time, the log of each container that where names,
// whether or not it still runs. Where it names none, that is each host's kernel log.
// It starts no agent. The outcomes have an error or nil for each place.
func ReadLogs(
	ctx context.Context,
	where Where,
	options ConnectOptions,
	read func(name string, log io.Reader) error,
) (outcomes []error, err error) {
	plan, err := where.plan()
	if err != nil {
		return nil, err
	}
	plan.ReadLog = read
	var cluster Cluster
	for _, arrival := range options.apply(plan).Walk(ctx) {
		link := newLink(arrival, 1, ConnectOptions{})
		cluster = append(cluster, link)
		if link.Checks[len(link.Checks)-1].Failed() {
			outcomes = append(outcomes, link.Err())
		} else {
			outcomes = append(outcomes, nil)
		}
	}
	cluster.Close()
	return outcomes, ctx.Err()
}
