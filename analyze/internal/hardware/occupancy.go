package hardware

// multiprocessor is what differs between compute capabilities. The figures are
// those of Nsight Compute's occupancy calculator.
type multiprocessor struct{ warps, blocks, sharedKiB int }

var multiprocessors = map[Capability]multiprocessor{
	70: {64, 32, 96}, 72: {64, 32, 96}, 75: {32, 16, 64},
	80: {64, 32, 164}, 86: {48, 16, 100}, 87: {48, 16, 164}, 89: {48, 24, 100},
	90: {64, 32, 228}, 100: {64, 32, 228}, 103: {64, 32, 228},
	110: {48, 24, 228}, 120: {48, 24, 100}, 121: {48, 24, 100},
}

const (
	warpSize        = 32
	maxBlockThreads = 1024
	// The register file is split among four schedulers, and a warp lives on one of them.
	schedulers            = 4
	registersPerScheduler = 16384
	registerUnit          = 256
)

// Launch is what a kernel asks of a device.
type Launch struct {
	Blocks                          float64 // in the grid
	Threads, Registers, SharedBytes int     // for a block, a thread and a block
	// SharedConfig is the shared memory that the driver set aside on a multiprocessor; 0 assumes all of it.
	SharedConfig int
}

// Limits is how many blocks each resource lets a multiprocessor hold.
type Limits struct {
	Blocks       int `json:"blocks"`
	Registers    int `json:"registers"`
	SharedMemory int `json:"shared_memory"`
	Warps        int `json:"warps"`
}

// Occupancy is the share of a multiprocessor's warps that a kernel can keep resident.
type Occupancy struct {
	Theoretical float64  `json:"theoretical"`
	LimitedBy   []string `json:"limited_by"`
	BlockLimits Limits   `json:"block_limits"`
	// Waves is how many times the grid fills the device. Below 1, the grid is the tighter limit.
	Waves *float64 `json:"waves"`
}

// Occupancy returns nil if the device's limits are unknown, or the launch could not have run on it.
func (d Device) Occupancy(l Launch) *Occupancy {
	sm, known := multiprocessors[d.Capability]
	if !known || l.Threads < 1 || l.Threads > maxBlockThreads || l.Registers < 1 || l.Registers > registerUnit ||
		l.SharedBytes < 0 {
		return nil
	}
	warps := roundUp(l.Threads, warpSize) / warpSize
	limits := Limits{
		Blocks:       sm.blocks,
		Registers:    schedulers * (registersPerScheduler / roundUp(l.Registers*warpSize, registerUnit)) / warps,
		SharedMemory: sm.blocks,
		Warps:        sm.warps / warps,
	}
	shared := d.Capability.sharedAllocation(l.SharedBytes)
	if shared > 0 {
		available := sm.sharedKiB << 10
		if l.SharedConfig >= shared {
			available = l.SharedConfig
		}
		limits.SharedMemory = available / shared
	}
	resident := min(limits.Blocks, limits.Registers, limits.SharedMemory, limits.Warps)
	if resident < 1 {
		return nil
	}
	o := &Occupancy{Theoretical: float64(resident*warps) / float64(sm.warps), BlockLimits: limits}
	for _, resource := range []struct {
		name  string
		binds bool
	}{
		{"warps", limits.Warps == resident}, {"registers", limits.Registers == resident},
		{"shared_memory", limits.SharedMemory == resident && shared > 0}, {"blocks", limits.Blocks == resident},
	} {
		if resource.binds {
			o.LimitedBy = append(o.LimitedBy, resource.name)
		}
	}
	if d.Processors > 0 && l.Blocks > 0 {
		o.Waves = new(l.Blocks / float64(resident) / float64(d.Processors))
	}
	return o
}

func (c Capability) sharedAllocation(bytes int) int {
	if c < 80 {
		return roundUp(bytes, 256)
	}
	const reservedByDriver = 1024
	return roundUp(bytes+reservedByDriver, 128)
}

func roundUp(n, unit int) int { return (n + unit - 1) / unit * unit }
