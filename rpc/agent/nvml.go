package agent

// The agent is statically linked, and only a dynamically linked program can load NVML. So a second program reads
// the GPUs' counters. The client sends it to each remote agent whose host has an NVIDIA GPU.

import (
	"bytes"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"runtime"

	"github.com/klauspost/compress/gzip"

	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/rpc/internal/wire"
)

// wantedNVML asks for the NVML program if this host has an NVIDIA GPU and the program has not been sent yet.
// The request's body is a collector.Sampling.
func (s *server) wantedNVML(body []byte) wire.NVMLReply {
	var sampling collector.Sampling
	if json.Unmarshal(body, &sampling) != nil || s.receivedNVML.Load() != nil || !sampling.HostHasNVIDIA() {
		return wire.NVMLReply{}
	}
	return wire.NVMLReply{Architecture: runtime.GOARCH}
}

// storeNVML unpacks the gzipped NVML program that the client sent, and keeps it for later captures.
func (s *server) storeNVML(packed []byte) error {
	unpacked, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return err
	}
	program, err := io.ReadAll(io.LimitReader(unpacked, wire.MaxMessageSize))
	if err != nil {
		return err
	}
	path, err := collector.StoreNVMLInMemory(program)
	if err != nil {
		return err
	}
	s.receivedNVML.Store(&path)
	return nil
}

// nvmlPath returns the path of the NVML program, or "" if there is none. A local agent looks beside itself.
// A remote agent uses only what the client sent, because others may be able to write to its directory.
func (s *server) nvmlPath() string {
	if path := s.receivedNVML.Load(); path != nil {
		return *path
	}
	self, err := os.Executable()
	if err != nil || s.isRemote {
		return ""
	}
	path := filepath.Join(filepath.Dir(self), collector.NVMLProgram)
	if _, err := os.Stat(path); err != nil {
		return ""
	}
	return path
}
