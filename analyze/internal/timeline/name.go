package timeline

import (
	"strings"
	"sync"

	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/trace"
)

// Name is the name of a kernel, collective, memcpy or memset, and what that name tells about it.
type Name struct {
	// Text is the full name.
	Text string
	Kind trace.Kind
	kernelclass.Class
}

// nameKey identifies a Name. The same text can be a kernel in one event and a collective in another.
type nameKey struct {
	kind trace.Kind
	text string
}

// maxCachedNames bounds the memory of a nameCache, even if every kernel has a new name.
const maxCachedNames = 1 << 16

// nameCache lets all workers share the cost of classifying kernel names. It is safe for concurrent use.
type nameCache struct {
	mu    sync.Mutex
	names map[nameKey]Name
}

// classify returns the Name for a key, from the cache if it is there.
func (c *nameCache) classify(key nameKey) Name {
	c.mu.Lock()
	name, cached := c.names[key]
	c.mu.Unlock()
	if cached {
		return name
	}
	key.text = strings.Clone(key.text) // The caller's text would keep a whole batch's buffer alive.
	name = Name{Text: key.text, Kind: key.kind, Class: kernelclass.Classify(key.kind.String(), key.text)}

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.names == nil || len(c.names) == maxCachedNames {
		c.names = map[nameKey]Name{}
	}
	c.names[key] = name
	return name
}
