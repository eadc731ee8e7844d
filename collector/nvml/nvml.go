//go:build linux && cgo

// Package nvml reads GPUs' counters through the NVIDIA Management Library (NVML). It needs cgo, and a broken
// driver can kill its process, so only the program kernelight-nvml links it. It exists for that
// program, and is not a stable API.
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

// interval is longer than the 100 ms that GPU Performance Monitoring (GPM) needs between two samples.
const interval = 250 * time.Millisecond

// Serve writes each GPU's readings to out as lines of JSON, until ctx ends. If NVML cannot be used, it writes one
// line that says why, and returns that error.
func Serve(ctx context.Context, out io.Writer) error { return serve(ctx, nvml.New(), out) }

// serve is Serve with the given library, for which tests pass a mock.
func serve(ctx context.Context, library nvml.Interface, out io.Writer) error {
	encoder := json.NewEncoder(out)
	devices, err := openDevices(library)
	if err != nil {
		return errors.Join(err, encoder.Encode(gpu.Message{Fault: err.Error()}))
	}
	var mu sync.Mutex
	var group sync.WaitGroup
	for _, d := range devices { // Each has a goroutine, so that one that hangs holds up no other.
		group.Go(func() {
			for ticks := time.Tick(interval); ctx.Err() == nil; {
				message := d.read()
				mu.Lock()
				_ = encoder.Encode(message) // With no reader left, SIGPIPE ends the process.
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

// openDevices starts NVML, and returns the GPUs that can be read. It calls nothing more once Init has failed,
// because that would kill the process.
func openDevices(library nvml.Interface) (devices []*device, err error) {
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
