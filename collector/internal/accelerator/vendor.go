// Package accelerator works out, from outside a process, which vendor's cards it uses and whether the CUDA
// probe could record it.
package accelerator

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/collector/internal/proc"
)

// Vendor is a maker of accelerators. The zero value means that none was seen.
type Vendor string

// NVIDIA is the only vendor whose cards the probe records.
const NVIDIA Vendor = "NVIDIA"

// vendorSigns lists how each vendor is recognized. The first match counts, because some vendors imitate
// CUDA's libraries, and Hygon imitates AMD's device.
var vendorSigns = []struct {
	vendor         Vendor
	devicePattern  string // matches a file under /dev
	runtimeLibrary string // part of the path of a library that its workers load
}{
	{"MetaX", "mxcd", "/libmcruntime.so"},
	{"Ascend", "davinci_manager", "/libascendcl.so"},
	{"Hygon", "mkfd", "/opt/hyhal/"},
	{"Cambricon", "cambricon_ctl", "/libcnrt.so"},
	{"Moore Threads", "mtgpu*", "/libmusart.so"},
	{"Iluvatar", "iluvatar*", "/usr/local/corex"},
	{NVIDIA, "nvidiactl", "/libcuda.so"},
	{"AMD", "kfd", "/libamdhip64.so"}, // It follows NVIDIA, because a CPU's built-in graphics has this device too.
}

// IsUnsupported reports whether v is a vendor other than NVIDIA.
func (v Vendor) IsUnsupported() bool { return v != "" && v != NVIDIA }

// UnsupportedMessage tells the user that the probe cannot record this vendor's cards.
func (v Vendor) UnsupportedMessage() string {
	return "the cards here are " + string(v) + "'s, and the probe records only NVIDIA's"
}

// VendorOfDevices returns the vendor that has a device file in a directory such as /dev.
func VendorOfDevices(directory string) Vendor {
	for _, sign := range vendorSigns {
		// The patterns are valid.
		if devices, _ := filepath.Glob(filepath.Join(directory, sign.devicePattern)); len(devices) > 0 {
			return sign.vendor
		}
	}
	return ""
}

// VendorOfRuntime returns the vendor whose runtime library a process has loaded.
func VendorOfRuntime(pid int) Vendor {
	mapped := strings.Join(proc.MappedFiles(pid), "\n")
	for _, sign := range vendorSigns {
		if strings.Contains(mapped, sign.runtimeLibrary) {
			return sign.vendor
		}
	}
	return ""
}

// VendorOf returns the vendor of a process's runtime library. If there is none, or the process's libraries
// may not be read, it goes by the device files that the process sees.
func VendorOf(pid int) Vendor {
	if vendor := VendorOfRuntime(pid); vendor != "" {
		return vendor
	}
	return VendorOfDevices(proc.ResolvePath(pid, "/dev"))
}

// UsesCUDA reports whether a process has started CUDA. It is false for a launcher that only imports
// PyTorch, which loads the driver's library but maps no device.
func UsesCUDA(pid int) bool {
	if VendorOfRuntime(pid) != NVIDIA {
		return false
	}
	if _, err := os.Stat(proc.ResolvePath(pid, "/dev/nvidiactl")); err != nil {
		return true // There is no device to map, as under WSL.
	}
	return slices.ContainsFunc(proc.MappedFiles(pid), func(path string) bool {
		return strings.HasPrefix(path, "/dev/nvidia")
	})
}

// NoGPUMessage tells the user why the probe cannot record a process for which RunsOnCPU is true.
const NoGPUMessage = "it uses no GPU, and the probe records only CUDA"

// RunsOnCPU reports whether a process has loaded PyTorch, and neither uses nor sees an accelerator.
func RunsOnCPU(pid int) bool { return proc.HasMapped(pid, "/libtorch_cpu.so") && VendorOf(pid) == "" }
