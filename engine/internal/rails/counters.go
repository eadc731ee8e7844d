package rails

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"github.com/kernelight/kernelight/collector/recorder"
)

// Counters counts one rank's traffic on each rail. It reports each total to the recorder. It can also add the
// traffic to files that all ranks share, which have the layout of an RDMA adapter's counters under /sys.
type Counters struct {
	recorder *recorder.Recorder
	sysfs    string // It is empty if no files are kept.
	warn     sync.Once

	mu    sync.Mutex
	rails []railCounter
}

type railCounter struct {
	label recorder.Label
	bytes int64
}

const (
	sentFile     = "counters/port_xmit_data"
	receivedFile = "counters/port_rcv_data"
	bytesPerWord = 4
)

func portDirectory(sysfs string, rail int) string {
	return filepath.Join(sysfs, "class/infiniband", fmt.Sprint("rail", rail), "ports/1")
}

// MakeSysfs creates one RDMA adapter for each rail in a directory that stands in for /sys, with its counters at 0.
func MakeSysfs(sysfs string, rails int) error {
	for rail := range rails {
		directory := portDirectory(sysfs, rail)
		if err := os.MkdirAll(filepath.Join(directory, "counters"), 0o777); err != nil {
			return err
		}
		files := map[string]string{
			"state":      "4: ACTIVE\n",
			"link_layer": "Ethernet\n",
			sentFile:     "0\n",
			receivedFile: "0\n",
		}
		for name, text := range files {
			if err := os.WriteFile(filepath.Join(directory, name), []byte(text), 0o666); err != nil {
				return err
			}
		}
	}
	return nil
}

// NewCounters returns counters for the given number of rails. sysfs is a directory that MakeSysfs has filled, or ""
// to keep no files.
func NewCounters(rails int, sysfs string, r *recorder.Recorder) *Counters {
	c := &Counters{recorder: r, sysfs: sysfs}
	for rail := range rails {
		c.rails = append(c.rails, railCounter{label: r.Label(recorder.Counter, fmt.Sprintf("rail%d_bytes", rail))})
	}
	return c
}

// add counts traffic on a rail, in the 4-byte words that Linux's counters use.
func (c *Counters) add(rail, sent, received int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	counter := &c.rails[rail]
	counter.bytes += bytesPerWord * int64(sent+received)
	c.recorder.Sample(counter.label, float64(counter.bytes))
	if c.sysfs == "" {
		return
	}
	directory := portDirectory(c.sysfs, rail)
	err := whileLocked(directory, func() error {
		return errors.Join(addToFile(directory, sentFile, sent), addToFile(directory, receivedFile, received))
	})
	if err != nil {
		c.warn.Do(func() { slog.Warn("cannot keep the rails' counters", "error", err) })
	}
}

// addToFile adds to the number in a counter file. It renames the new total into place, so a reader never sees half
// of it.
func addToFile(directory, name string, words int) error {
	path := filepath.Join(directory, name)
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	total, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
	if err != nil {
		return err
	}
	temporary := filepath.Join(directory, ".new")
	if err := os.WriteFile(temporary, fmt.Appendln(nil, total+int64(words)), 0o666); err != nil {
		return err
	}
	return os.Rename(temporary, path)
}
