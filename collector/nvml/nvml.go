//go:build linux && cgo

// Package nvml reads GPUs' counters through NVIDIA's library. It is the only
// package that needs cgo, and a broken driver can kill its process, so only the
// program kernelight-nvml links it.
package nvml

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/kernelight/kernelight/collector/internal/sampling/gpu"
)

// interval is over the 100 ms that GPM needs between two samples.
const interval = 250 * time.Millisecond

// Serve writes each GPU's readings as lines of JSON until ctx ends, or else why it cannot.
func Serve(ctx context.Context, out io.Writer) error { return serve(ctx, nvml.New(), out) }

func serve(ctx context.Context, library nvml.Interface, out io.Writer) error {
	encoder := json.NewEncoder(out)
	devices, err := open(library)
	if err != nil {
		return errors.Join(err, encoder.Encode(gpu.Message{Fault: err.Error()}))
	}
	var mu sync.Mutex
	var group sync.WaitGroup
	for _, d := range devices { // one that hangs holds up no other
		group.Go(func() {
			for ticks := time.Tick(interval); ctx.Err() == nil; {
				message := d.read()
				mu.Lock()
				_ = encoder.Encode(message) // with no reader left, SIGPIPE ends the process
				mu.Unlock()
				select {
				case <-ticks:
				case <-ctx.Done():
				}
			}
		})
	}
	group.Wait()
	return nil
}

// open calls nothing more once Init has failed: that would kill the process.
func open(library nvml.Interface) (devices []*device, err error) {
	switch result := library.Init(); result {
	case nvml.SUCCESS:
	case nvml.ERROR_LIBRARY_NOT_FOUND:
		return nil, errors.New("there is no libnvidia-ml.so.1; a container needs the driver's utility capability")
	default:
		return nil, fmt.Errorf("NVML does not start: %w", result)
	}
	count, result := library.DeviceGetCount()
	if result != nvml.SUCCESS {
		return nil, fmt.Errorf("NVML cannot count the GPUs: %w", result)
	}
	for index := range count {
		if d := newDevice(library, index); d != nil {
			devices = append(devices, d)
		}
	}
	if len(devices) == 0 {
		return nil, fmt.Errorf("NVML lists %d GPUs, and can open none", count)
	}
	return devices, nil
}
