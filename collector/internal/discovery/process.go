package discovery

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/kernelight/kernelight/collector/internal/accelerator"
	"github.com/kernelight/kernelight/collector/internal/launcher"
	"github.com/kernelight/kernelight/collector/internal/proc"
	"github.com/kernelight/kernelight/collector/internal/workerconn"
	"github.com/kernelight/kernelight/internal/redact"
	"github.com/kernelight/kernelight/trace"
)

// These are the values of Process.Via.
const (
	ViaRecorder = "recorder"
	ViaProbe    = "probe"
)

// Process is a running worker. The fields up to EngineObstacle are those of collector.Process, which documents them.
type Process struct {
	Worker                trace.Worker
	Container             string
	HostPID, ContainerPID int
	Via, Obstacle         string
	Busy                  bool
	EngineURL             string
	EngineObstacle        string

	// Socket is where the worker listens. It is empty if the worker has neither the probe nor the recorder.
	Socket   workerconn.Socket
	Launcher launcher.Launcher
	// Probe is nil unless the worker has the CUDA probe, and the probe has answered.
	Probe *workerconn.ProbeHello
	// ProbeIsRecording is set while another capture records the worker through the probe.
	ProbeIsRecording bool

	// PermissionDenied is set if the obstacle is this user's lack of rights.
	PermissionDenied bool
	// CUPTIHeldByOtherTool is set if the obstacle is another tool's use of CUPTI.
	CUPTIHeldByOtherTool bool
	// cuptiMayBeFree is set if that tool may have gone since, so that it is worth trying again.
	cuptiMayBeFree bool

	// Injectable is set if the probe could be injected, as far as can be seen without trying.
	Injectable bool
	// InjectionPause is how long a thread was stopped, if the probe has only just been injected.
	InjectionPause time.Duration
}

// PID returns the worker's pid, or 0 if it cannot be seen from here.
func (p Process) PID() int { return int(p.Worker.PID.Or(0)) }

// String names the process in a message.
func (p Process) String() string {
	switch {
	case !p.Worker.PID.Known() && p.Container != "":
		return "a worker in " + p.Container
	case !p.Worker.PID.Known():
		return "a worker"
	case p.Worker.Rank.Known():
		return fmt.Sprintf("pid %s (rank %s)", p.Worker.PID, p.Worker.Rank)
	}
	return "pid " + p.Worker.PID.String()
}

// HasSocket reports whether the worker listens for captures, through the probe or the recorder.
func (p Process) HasSocket() bool { return p.Socket.Name != "" }

// CheckAttachable returns the reason why the worker cannot be recorded now, or nil if it is worth trying.
func (p Process) CheckAttachable() error {
	switch {
	case p.Injectable:
		return errors.New(p.Obstacle + ". You can " + InjectionAdvice)
	case p.Obstacle != "" && !p.cuptiMayBeFree:
		return errors.New(p.Obstacle)
	case p.Probe != nil && p.Launcher.IsBeingProfiled():
		return errors.New("another capture is recording it, through the engine's profiler")
	}
	return nil
}

// WithDevice returns a copy of a worker of this process, described as working on the device with that number.
func (p *Process) WithDevice(worker trace.Worker, device int64) trace.Worker {
	worker.Device = trace.Some(device)
	if p.Probe == nil {
		return worker
	}
	var description workerconn.Device
	if device >= 0 && device < int64(len(p.Probe.Devices)) {
		description = p.Probe.Devices[device]
	}
	worker.DeviceType = "gpu"
	worker.DeviceName = description.Name
	worker.DeviceUUID = description.UUID
	return worker
}

// newProcess completes a worker's description with what /proc says of any process.
func newProcess(pid int, worker trace.Worker) Process {
	worker.PID = trace.Some(int64(pid))
	worker.Arguments = redact.Arguments(proc.CommandLine(pid))
	worker.Host, _ = os.Hostname() // It stays unknown on failure.
	worker.Container = proc.ContainerID(pid)
	process := Process{Worker: worker, Container: worker.Container}
	if containerPID := proc.ContainerPID(pid); containerPID != 0 {
		process.HostPID = pid
		process.ContainerPID = containerPID
	}
	return process
}

// describeListener reads the greeting of a worker that listens on a socket. If that fails, Obstacle says why.
func describeListener(conn *workerconn.Conn, socket workerconn.Socket) Process {
	hello, err := conn.ReadHello()
	process := newProcess(conn.PID, hello.Worker())
	process.Socket = socket
	process.Busy = hello.Busy
	switch {
	case err != nil:
		process.describeEngine(nil)
		process.Obstacle = err.Error()
		process.PermissionDenied = strings.HasPrefix(process.Obstacle, "permission denied")
	case hello.Probe != nil:
		process.Via = ViaProbe
		process.Probe = hello.Probe
		process.ProbeIsRecording = hello.Busy
		process.describeEngine(hello.Probe.Environment)
		process.describeCUDA()
	default:
		process.Via = ViaRecorder
	}
	return process
}

// describeCUDA fills in the worker's GPU and its libraries' versions from the probe's greeting.
func (p *Process) describeCUDA() {
	var active []int64
	for number, device := range p.Probe.Devices {
		if device.Active {
			active = append(active, int64(number))
		}
	}
	if len(active) == 1 { // With contexts on several GPUs, only the records can say which it works on.
		p.Worker = p.WithDevice(p.Worker, active[0])
	}
	for name, version := range map[string]int{"cuda_driver": p.Probe.Driver, "cuda_runtime": p.Probe.Runtime} {
		if version > 0 {
			SetVersion(&p.Worker, name, fmt.Sprintf("%d.%d", version/1000, version%1000/10))
		}
	}
	if nccl := p.Probe.NCCL; nccl > 0 {
		SetVersion(&p.Worker, "nccl", fmt.Sprintf("%d.%d.%d", nccl/10000, nccl/100%100, nccl%100))
	}
}

// describeUnprobed describes a process that has no probe. Its Obstacle says how else it can be recorded.
func describeUnprobed(pid int) Process {
	process := newProcess(pid, trace.Worker{})
	process.describeEngine(nil)
	process.Obstacle = "it was not launched with `kernelight run`"
	advice := process.EngineObstacle
	if process.EngineURL != "" {
		advice = "use --engine-url " + process.EngineURL
	}
	switch vendor := accelerator.VendorOf(pid); {
	case vendor.IsUnsupported():
		process.Obstacle = vendor.UnsupportedMessage()
		advice = cmp.Or(advice, "use --engine-url URL")
	case accelerator.RunsOnCPU(pid):
		process.Obstacle = accelerator.NoGPUMessage
	default:
		process.Injectable = accelerator.UsesCUDA(pid)
	}
	if advice != "" {
		process.Obstacle += "; " + advice
	}
	return process
}

const pyTorchHoldsCUPTI = "PyTorch's profiler has run in it, and keeps CUPTI from the probe until a restart"

// applyCUPTIConflicts takes away the ways of recording that the worker has lost. CUPTI serves one tool at a
// time, so the probe and PyTorch's profiler can lock each other out of a worker until it restarts.
func (p *Process) applyCUPTIConflicts() {
	p.Busy = p.Busy || p.Launcher.IsBeingProfiled()
	if p.Launcher.HasMarker(launcher.ProfilerLacksCUPTI) {
		p.EngineURL = ""
		p.EngineObstacle = "its last profile had no kernels, " +
			"as happens until a restart once another tool has held CUPTI"
	}
	if p.Via != ViaProbe && !p.Injectable {
		return
	}
	switch {
	case p.Launcher.PyTorchHoldsCUPTI():
		p.Obstacle = pyTorchHoldsCUPTI
	case p.Probe != nil && p.Probe.CUPTITaken:
		p.Obstacle = "at the last try another tool held CUPTI: " +
			"Nsight, a debugger, or a PyTorch profiler that has run in it"
		p.cuptiMayBeFree = true
	default:
		return
	}
	p.Via = ""
	p.Injectable = false
	p.CUPTIHeldByOtherTool = true
	if p.EngineURL != "" {
		p.Obstacle += "; use --engine-url " + p.EngineURL
	}
}

// SetVersion stores the version of one of a worker's components, unless the version is "".
func SetVersion(worker *trace.Worker, component, version string) {
	if version == "" {
		return
	}
	if worker.Versions == nil {
		worker.Versions = map[string]string{}
	}
	worker.Versions[component] = version
}
