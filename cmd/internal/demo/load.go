package demo

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
)

const (
	clients    = 6
	promptText = "Which rank is late, and what is it doing while the others wait for it? "
)

// load is clients that each send one streaming request after another.
type load struct {
	warm   chan struct{} // closed when the first request has finished
	ended  <-chan struct{}
	cancel context.CancelFunc
	group  *errgroup.Group
}

func startLoad(ctx context.Context, client *http.Client) *load {
	ctx, cancel := context.WithCancel(ctx)
	group, ctx := errgroup.WithContext(ctx)
	l := &load{warm: make(chan struct{}), ended: ctx.Done(), cancel: cancel, group: group}
	markWarm := sync.OnceFunc(func() { close(l.warm) })
	for seed := range uint64(clients) {
		random := rand.New(rand.NewPCG(seed, 0))
		group.Go(func() error {
			for {
				body, _ := json.Marshal(map[string]any{ // these types always encode
					"prompt": strings.Repeat(promptText, 2)[:16+random.IntN(80)], "max_tokens": 16 + random.IntN(80), "stream": true,
				})
				if err := exchange(ctx, client, http.MethodPost, "/v1/completions", body); err != nil {
					return err
				}
				markWarm()
			}
		})
	}
	return l
}

func (l *load) waitUntilWarm() error {
	select {
	case <-l.warm:
		return nil
	case <-l.ended:
		return l.stop()
	}
}

// stop returns why the load ended: context.Canceled, unless a request failed.
func (l *load) stop() error {
	l.cancel()
	return l.group.Wait()
}

// exchange sends a request and reads the whole answer.
func exchange(ctx context.Context, client *http.Client, method, path string, body []byte) error {
	request, err := http.NewRequestWithContext(ctx, method, engineURL+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	response, err := client.Do(request)
	if err == nil {
		defer response.Body.Close()
		_, err = io.Copy(io.Discard, response.Body)
	}
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case err == nil && response.StatusCode != http.StatusOK:
		return fmt.Errorf("%s answered %s", path, response.Status)
	}
	return err
}
