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

// Counters counts one rank's traffic. It samples each rail's total for the
// recorder, and adds to files that all ranks share, laid out as Linux does an
// RDMA adapter's.
type Counters struct {
	recorder *recorder.Recorder
	sysfs    string // "" for no files
	warn     sync.Once

	mu    sync.Mutex
	rails []railCounter
}

type railCounter struct {
	label recorder.Label
	bytes int64
}

const sentFile, receivedFile = "counters/port_xmit_data", "counters/port_rcv_data"

func portFolder(sysfs string, rail int) string {
	return filepath.Join(sysfs, "class/infiniband", fmt.Sprint("rail", rail), "ports/1")
}

// MakeSysfs lays out the adapters in a folder that stands in for /sys, with their counters at 0.
func MakeSysfs(sysfs string, rails int) error {
	for rail := range rails {
		folder := portFolder(sysfs, rail)
		if err := os.MkdirAll(filepath.Join(folder, "counters"), 0o777); err != nil {
			return err
		}
		for name, text := range map[string]string{"state": "4: ACTIVE\n", "link_layer": "Ethernet\n", sentFile: "0\n", receivedFile: "0\n"} {
			if err := os.WriteFile(filepath.Join(folder, name), []byte(text), 0o666); err != nil {
				return err
			}
		}
	}
	return nil
}

// NewCounters takes a folder that MakeSysfs has filled, or "".
func NewCounters(rails int, sysfs string, r *recorder.Recorder) *Counters {
	c := &Counters{recorder: r, sysfs: sysfs}
	for rail := range rails {
		c.rails = append(c.rails, railCounter{label: r.Label(recorder.Counter, fmt.Sprintf("rail%d_bytes", rail))})
	}
	return c
}

// add takes 4-byte words, which is what the kernel's counters hold.
func (c *Counters) add(rail, sent, received int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	counter := &c.rails[rail]
	counter.bytes += 4 * int64(sent+received)
	c.recorder.Sample(counter.label, float64(counter.bytes))
	if c.sysfs == "" {
		return
	}
	folder := portFolder(c.sysfs, rail)
	err := whileLocked(folder, func() error {
		return errors.Join(addToFile(folder, sentFile, sent), addToFile(folder, receivedFile, received))
	})
	if err != nil {
		c.warn.Do(func() { slog.Warn("cannot keep the rails' counters", "error", err) })
	}
}

// addToFile renames the new total into place, so that a reader never sees half of it.
func addToFile(folder, name string, words int) error {
	path, draft := filepath.Join(folder, name), filepath.Join(folder, ".draft")
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	total, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
	if err == nil {
		err = os.WriteFile(draft, fmt.Appendln(nil, total+int64(words)), 0o666)
	}
	if err != nil {
		return err
	}
	return os.Rename(draft, path)
}
