package rpc

import (
	"context"
	"sync"
)

// Trigger makes a Watch record the workers that its schedule records only on demand. The zero value is ready to use.
type Trigger struct {
	clients sync.Map // a capture's id to its *Client
}

// Record returns when the workers behind every link have recorded for collector.DemandTime, or ctx has ended.
func (t *Trigger) Record(ctx context.Context) {
	var group sync.WaitGroup
	t.clients.Range(func(id, client any) bool {
		group.Go(func() {
			_, _ = client.(*Client).act(
				ctx,
				actionDemand,
				[]byte(id.(string)),
			) // The capture itself reports a broken link.
		})
		return true
	})
	group.Wait()
}

// add makes Record reach a capture, until remove is called.
func (t *Trigger) add(id string, client *Client) (remove func()) {
	t.clients.Store(id, client)
	return func() { t.clients.Delete(id) }
}
