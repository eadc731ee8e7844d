package rpc

import (
	"context"
	"sync"

	"github.com/kernelight/kernelight/rpc/internal/wire"
)

// Trigger makes a Watch record the workers that its schedule records only on demand. The zero value is ready to use.
type Trigger struct {
	// clients maps the id of each running capture to its *Client.
	clients sync.Map
}

// Record returns when the workers on every target have recorded for collector.DemandTime, or ctx has ended.
func (t *Trigger) Record(ctx context.Context) {
	var group sync.WaitGroup
	for captureID, client := range t.clients.Range {
		group.Go(func() {
			// The capture itself reports a broken link.
			_, _ = client.(*Client).doAction(ctx, wire.ActionDemand, []byte(captureID.(string)))
		})
	}
	group.Wait()
}

// register makes Record reach a capture, until unregister is called.
func (t *Trigger) register(captureID string, client *Client) (unregister func()) {
	t.clients.Store(captureID, client)
	return func() { t.clients.Delete(captureID) }
}
