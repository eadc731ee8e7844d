package hardware

// smLimits are the limits of one streaming multiprocessor (SM) that differ between compute capabilities.
type smLimits struct{ warps, blocks, sharedKiB int }

// smLimitsByCapability has the figures of Nsight Compute's occupancy calculator.
var smLimitsByCapability = map[Capability]smLimits{
	70: {64, 32, 96}, 72: {64, 32, 96}, 75: {32, 16, 64},
	80: {64, 32, 164}, 86: {48, 16, 100}, 87: {48, 16, 164}, 89: {48, 24, 100},
	90: {64, 32, 228}, 100: {64, 32, 228}, 103: {64, 32, 228},
	110: {48, 24, 228}, 120: {48, 24, 100}, 121: {48, 24, 100},
}

// These limits are the same for all the compute capabilities in the table.
const (
	warpSize              = 32
	maxThreadsPerBlock    = 1024
	maxRegistersPerThread = 256
	// An SM's register file is split among its warp schedulers, and each warp stays on one of them.
	schedulersPerSM       = 4
	registersPerScheduler = 16384
	// A warp's registers are allocated in multiples of registerAllocationUnit.
	registerAllocationUnit = 256
)

// Launch is what one kernel launch asks of a device.
type Launch struct {
	GridBlocks          float64
	ThreadsPerBlock     int
	RegistersPerThread  int
	SharedBytesPerBlock int
	// SharedBytesPerSM is the shared memory that the driver set aside on each SM. With 0, it is the most possible.
	SharedBytesPerSM int
}

// isValid reports whether the launch's sizes are known, and within what CUDA allows.
func (l Launch) isValid() bool {
	validThreads := l.ThreadsPerBlock >= 1 && l.ThreadsPerBlock <= maxThreadsPerBlock
	validRegisters := l.RegistersPerThread >= 1 && l.RegistersPerThread <= maxRegistersPerThread
	return validThreads && validRegisters && l.SharedBytesPerBlock >= 0
}

// BlockLimits is how many of a kernel's blocks fit on one SM, by each resource alone.
type BlockLimits struct{ Blocks, Registers, SharedMemory, Warps int }

// Occupancy describes how fully a kernel launch can use a device.
type Occupancy struct {
	// Theoretical is the share of an SM's warps that the kernel can keep resident.
	Theoretical float64
	// LimitedBy names the resources that set that share.
	LimitedBy   []string
	BlockLimits BlockLimits
	// Waves is how many times the grid fills the device, or nil if that is unknown.
	// Below 1, the size of the grid is a tighter limit than any resource.
	Waves *float64
}

// Occupancy returns the theoretical occupancy of a launch. It returns nil if the device's limits are unknown,
// or if the launch could not have run on the device.
func (d Device) Occupancy(launch Launch) *Occupancy {
	sm, known := smLimitsByCapability[d.Capability]
	if !known || !launch.isValid() {
		return nil
	}
	warpsPerBlock := roundUp(launch.ThreadsPerBlock, warpSize) / warpSize
	registersPerWarp := roundUp(launch.RegistersPerThread*warpSize, registerAllocationUnit)
	limits := BlockLimits{
		Blocks:       sm.blocks,
		Registers:    schedulersPerSM * (registersPerScheduler / registersPerWarp) / warpsPerBlock,
		SharedMemory: sm.blocks,
		Warps:        sm.warps / warpsPerBlock,
	}
	sharedPerBlock := d.Capability.allocatedSharedBytes(launch.SharedBytesPerBlock)
	if sharedPerBlock > 0 {
		available := sm.sharedKiB << 10
		if launch.SharedBytesPerSM >= sharedPerBlock {
			available = launch.SharedBytesPerSM
		}
		limits.SharedMemory = available / sharedPerBlock
	}
	residentBlocks := min(limits.Blocks, limits.Registers, limits.SharedMemory, limits.Warps)
	if residentBlocks < 1 {
		return nil
	}
	occupancy := &Occupancy{
		Theoretical: float64(residentBlocks*warpsPerBlock) / float64(sm.warps),
		LimitedBy:   limits.resourcesAt(residentBlocks, sharedPerBlock > 0),
		BlockLimits: limits,
	}
	if d.SMCount > 0 && launch.GridBlocks > 0 {
		occupancy.Waves = new(launch.GridBlocks / float64(residentBlocks) / float64(d.SMCount))
	}
	return occupancy
}

// resourcesAt names the resources whose limit is exactly the given number of blocks.
func (l BlockLimits) resourcesAt(blocks int, usesSharedMemory bool) (names []string) {
	if l.Warps == blocks {
		names = append(names, "warps")
	}
	if l.Registers == blocks {
		names = append(names, "registers")
	}
	if l.SharedMemory == blocks && usesSharedMemory {
		names = append(names, "shared_memory")
	}
	if l.Blocks == blocks {
		names = append(names, "blocks")
	}
	return names
}

// allocatedSharedBytes returns the shared memory that a block really takes when it asks for so many bytes.
// Allocations are rounded up, and from Ampere on the driver reserves some for each block.
func (c Capability) allocatedSharedBytes(bytes int) int {
	const (
		ampere           = 80
		unitBeforeAmpere = 256
		unitFromAmpere   = 128
		reservedByDriver = 1024
	)
	if c < ampere {
		return roundUp(bytes, unitBeforeAmpere)
	}
	return roundUp(bytes+reservedByDriver, unitFromAmpere)
}

// roundUp returns the smallest multiple of unit that is at least n.
func roundUp(n, unit int) int { return (n + unit - 1) / unit * unit }
