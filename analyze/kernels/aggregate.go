package kernels

import (
	"github.com/kernelight/kernelight/analyze/internal/hardware"
	"github.com/kernelight/kernelight/analyze/internal/roofline"
)

// shapedOperation is an operation with its sizes, and where those came from. The zero value is no operation.
type shapedOperation struct {
	operation roofline.Operation
	source    ShapeSource
	// borrowedName names an operation that came from an eager trace or a model config, such as "qkv_proj".
	borrowedName string
}

// callShape is what tells the calls of one callSite apart: an operation, or the reason why there is none.
type callShape struct {
	shapedOperation
	noEstimate Reason
}

// callTotals sums the durations, FLOPs and bytes of calls that have one shape.
type callTotals struct {
	callShape
	durationStats
	roofline.Cost
}

// rowKey is what all the calls in one row of the report have in common.
type rowKey struct {
	*kernelName
	device *hardware.Device
	launchConfig
	operator, inputs string
	callShape
	precision hardware.Precision
	// mixedShapes is set for the row that holds all of a kernel's shapes beyond maxRows.
	mixedShapes bool
	// fromNCU is set for launches that Nsight Compute measured. They have no start times.
	fromNCU bool
}

// maxRows bounds memory when nearly every step has shapes of its own.
const maxRows = 50_000

// rowAggregator merges the call sites of all processes into rows.
type rowAggregator struct {
	// keys is in the order in which the rows were first seen. Use it in place of ranging over the map,
	// so that ties are always broken in the same way.
	keys        []rowKey
	totals      map[rowKey]*callTotals
	ncuLaunches []ncuLaunch
}

func newRowAggregator() *rowAggregator { return &rowAggregator{totals: map[rowKey]*callTotals{}} }

// add merges the totals of one shape at one call site into their row.
func (a *rowAggregator) add(site *callSite, totals *callTotals) {
	key := rowKey{
		kernelName:   site.kernelName,
		device:       site.device,
		launchConfig: site.launchConfig,
		operator:     site.operator,
		inputs:       site.inputs,
		callShape:    totals.callShape,
		fromNCU:      site.ncuMetrics != nil,
	}
	if totals.operation != nil {
		key.precision = roofline.KernelPrecision(totals.operation, site.Short)
	}
	if key.fromNCU {
		for range totals.count {
			a.ncuLaunches = append(a.ncuLaunches, ncuLaunch{key, site.ncuMetrics})
		}
	} else if a.totals[key] == nil && len(a.totals) >= maxRows {
		key.launchConfig = launchConfig{}
		key.inputs = ""
		key.operation = nil
		key.mixedShapes = true
	}
	row := a.totals[key]
	if row == nil {
		row = &callTotals{}
		a.totals[key] = row
		a.keys = append(a.keys, key)
	}
	row.merge(&totals.durationStats)
	row.FLOPs += totals.FLOPs
	row.Bytes += totals.Bytes
}
