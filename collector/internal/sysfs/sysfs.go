// Package sysfs reads RDMA ports, and where cards sit, from /sys or a folder that stands in for it.
package sysfs

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/counter"
)

// Root is the folder.
type Root string

// text is "" for a file that cannot be read.
func text(path ...string) string {
	var buffer [256]byte
	return strings.TrimSpace(string(readStart(filepath.Join(path...), buffer[:])))
}

func names(folder ...string) (found []string) {
	entries, _ := os.ReadDir(filepath.Join(folder...)) // most machines lack some
	for _, entry := range entries {
		found = append(found, entry.Name())
	}
	return found
}

// index reads a number for which Linux writes -1 when it does not know.
func index(path ...string) trace.Optional {
	if n, err := strconv.ParseInt(text(path...), 10, 64); err == nil && n >= 0 {
		return trace.Some(n)
	}
	return trace.Optional{}
}

func (r Root) placeOf(device string) (place counter.Place) {
	if target, err := os.Readlink(device); err == nil {
		place.PCI = filepath.Base(target)
	}
	place.NUMANode = index(device, "numa_node")
	if !place.NUMANode.Known() {
		return place
	}
	system := filepath.Join(string(r), "devices/system")
	var firstCPU int
	if _, err := fmt.Sscanf(text(system, "node/node"+place.NUMANode.String(), "cpulist"), "%d", &firstCPU); err == nil {
		place.Socket = index(system, fmt.Sprint("cpu/cpu", firstCPU), "topology/physical_package_id")
	}
	return place
}

// Card returns the place of the card at a PCI address such as 0000:3b:00.0.
func (r Root) Card(address string) counter.Place {
	place := r.placeOf(filepath.Join(string(r), "bus/pci/devices", address))
	place.PCI = address
	return place
}

// GPUs finds NVIDIA's and AMD's cards without their drivers.
func (r Root) GPUs() (places []counter.Place, anyNVIDIA bool) {
	const nvidia, amd = "0x10de", "0x1002"
	const vga, threeD, otherDisplay, accelerator = "0x0300", "0x0302", "0x0380", "0x1200"
	folder := filepath.Join(string(r), "bus/pci/devices")
	for _, address := range names(folder) {
		vendor := text(folder, address, "vendor")
		if vendor != nvidia && vendor != amd {
			continue
		}
		switch vendor + fmt.Sprintf("%.6s", text(folder, address, "class")) {
		case nvidia + vga, nvidia + threeD, amd + otherDisplay, amd + accelerator:
			places, anyNVIDIA = append(places, r.Card(address)), anyNVIDIA || vendor == nvidia
		}
	}
	return places, anyNVIDIA
}
