package collector

import "github.com/kernelight/kernelight/collector/internal/logtail"

// Tail follows log files as they grow. The zero value follows none.
type Tail struct{ tail logtail.Tail }

// Follow begins to follow the regular file at path under the given name, from its start or from its present end.
// A file that takes the name of another replaces it, as when a log is rotated.
func (t *Tail) Follow(name, path string, fromStart bool) error {
	return t.tail.Follow(name, path, fromStart)
}

// Poll calls onText with what has been added to each file since the last call.
func (t *Tail) Poll(onText func(name string, text []byte)) { t.tail.Poll(onText) }

// Close closes the files.
func (t *Tail) Close() { t.tail.Close() }
