package collector

import (
	"bytes"
	"path/filepath"
	"slices"
)

// vendor is a maker of accelerators. The zero value means that none was seen.
type vendor struct {
	name    string
	devices string // a pattern under /dev
	runtime string // a library that its workers load
}

const nvidia = "NVIDIA"

// Some imitate CUDA's libraries, and Hygon AMD's device, so the order matters.
var vendors = []vendor{
	{"MetaX", "mxcd", "/libmcruntime.so"},
	{"Ascend", "davinci_manager", "/libascendcl.so"},
	{"Hygon", "mkfd", "/opt/hyhal/"},
	{"Cambricon", "cambricon_ctl", "/libcnrt.so"},
	{"Moore Threads", "mtgpu*", "/libmusart.so"},
	{"Iluvatar", "iluvatar*", "/usr/local/corex"},
	{nvidia, "nvidiactl", "/libcuda.so"},
	{"AMD", "kfd", "/libamdhip64.so"}, // after NVIDIA, since a CPU's built-in graphics has this device too
}

func (v vendor) isForeign() bool { return v.name != "" && v.name != nvidia }

func (v vendor) cannotProbe() string {
	return "the cards here are " + v.name + "'s, and the probe records only NVIDIA's"
}

func firstVendor(matches func(vendor) bool) vendor {
	if i := slices.IndexFunc(vendors, matches); i >= 0 {
		return vendors[i]
	}
	return vendor{}
}

func vendorOfDevices(folder string) vendor {
	return firstVendor(func(v vendor) bool {
		found, _ := filepath.Glob(filepath.Join(folder, v.devices)) // the patterns are valid
		return len(found) > 0
	})
}

func vendorOfRuntime(pid int) vendor {
	mapped := procFile(pid, "maps")
	return firstVendor(func(v vendor) bool { return bytes.Contains(mapped, []byte(v.runtime)) })
}

// vendorOf goes by the devices where we may not see a process's libraries.
func vendorOf(pid int) vendor {
	if v := vendorOfRuntime(pid); v.name != "" {
		return v
	}
	return vendorOfDevices(seenBy(pid, "/dev"))
}

const usesNoGPU = "it uses no GPU, and the probe records only CUDA"

// runsOnCPU reports whether a process has loaded PyTorch, and neither uses nor sees an accelerator.
func runsOnCPU(pid int) bool {
	return bytes.Contains(procFile(pid, "maps"), []byte("/libtorch_cpu.so")) && vendorOf(pid).name == ""
}
