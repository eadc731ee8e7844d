// Package sysfs reads the counters of RDMA ports, and the positions of cards, from /sys or a directory that
// stands in for it.
//
// It does not use procfs's sysfs package. That reads every counter of every port at each call, and each may cost
// the adapter a command to its firmware.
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

// Root is the path of /sys, or of its stand-in.
type Root string

// readText returns the trimmed content of the short file at the joined path, or "" if it cannot be read.
func readText(path ...string) string {
	var buffer [256]byte
	return strings.TrimSpace(string(readStart(filepath.Join(path...), buffer[:])))
}

// listDirectory returns the names in the directory at the joined path, or none if it cannot be read.
func listDirectory(path ...string) (names []string) {
	entries, _ := os.ReadDir(filepath.Join(path...)) // Most machines lack some of the directories.
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// readIndex reads the number of a NUMA node or a CPU socket. Linux writes -1 when it does not know.
func readIndex(path ...string) trace.Optional {
	if n, err := strconv.ParseInt(readText(path...), 10, 64); err == nil && n >= 0 {
		return trace.Some(n)
	}
	return trace.Optional{}
}

// devicePosition returns the PCI address, NUMA node and CPU socket of a device's directory, where they are known.
func (r Root) devicePosition(device string) (position counter.Place) {
	if target, err := os.Readlink(device); err == nil {
		position.PCI = filepath.Base(target)
	}
	position.NUMANode = readIndex(device, "numa_node")
	if !position.NUMANode.Known() {
		return position
	}
	system := filepath.Join(string(r), "devices/system")
	cpuList := readText(system, "node/node"+position.NUMANode.String(), "cpulist")
	var firstCPU int
	if _, err := fmt.Sscanf(cpuList, "%d", &firstCPU); err == nil {
		position.Socket = readIndex(system, fmt.Sprint("cpu/cpu", firstCPU), "topology/physical_package_id")
	}
	return position
}

// CardPosition returns the NUMA node and CPU socket of the card at a PCI address such as 0000:3b:00.0.
func (r Root) CardPosition(address string) counter.Place {
	position := r.devicePosition(filepath.Join(string(r), "bus/pci/devices", address))
	position.PCI = address
	return position
}

// GPUs returns the positions of NVIDIA's and AMD's GPUs on the PCI bus. It needs no driver.
func (r Root) GPUs() (positions []counter.Place, anyNVIDIA bool) {
	const nvidia, amd = "0x10de", "0x1002"                                                // PCI vendor ids
	const vga, threeD, otherDisplay, accelerator = "0x0300", "0x0302", "0x0380", "0x1200" // PCI classes
	devices := filepath.Join(string(r), "bus/pci/devices")
	for _, address := range listDirectory(devices) {
		vendor := readText(devices, address, "vendor")
		if vendor != nvidia && vendor != amd {
			continue
		}
		class := fmt.Sprintf("%.6s", readText(devices, address, "class"))
		isNVIDIAGPU := vendor == nvidia && (class == vga || class == threeD)
		isAMDGPU := vendor == amd && (class == otherDisplay || class == accelerator)
		if isNVIDIAGPU || isAMDGPU {
			positions = append(positions, r.CardPosition(address))
		}
		anyNVIDIA = anyNVIDIA || isNVIDIAGPU
	}
	return positions, anyNVIDIA
}
