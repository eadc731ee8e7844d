package ncu

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/intake"
	"github.com/kernelight/kernelight/trace/internal/sheet"
)

// maxFigure is far above any real figure, and keeps sums of durations from overflowing.
const maxFigure = 1e15

// Import writes a kernel event for each launch, and a worker for each process and device.
func (f file) Import(ctx context.Context, target *intake.Target) error {
	target.TrustTimes = true
	o := &output{Target: target, workers: map[place]int32{}}
	t, err := f.read(ctx, o.write)
	if err != nil {
		return err
	}
	if o.Events == 0 {
		return errors.New("it is an Nsight Compute table with no launches: no row has an ID, a Kernel Name and metrics")
	}
	t.warn(target, o.untimed)
	o.repeats.Warn(target, "launch(es)")
	return nil
}

type place struct{ host, pid, device string }

type output struct {
	*intake.Target
	workers map[place]int32
	now     int64 // the file has no times, so launches follow one another from 0
	untimed int
	repeats sheet.Repeats
}

func (o *output) write(launches []*launch, notation sheet.Notation) error {
	var batch trace.Batch
	var added []trace.Worker
	for _, l := range launches {
		figures, err := l.figures(notation)
		if err != nil {
			return err
		}
		if o.repeats.Has([]string{l.host, l.pid, l.key.id, l.name, fmt.Sprint(figures)}) {
			continue
		}
		at := place{l.host, l.pid, l.device}
		if _, ok := o.workers[at]; !ok {
			if len(o.workers) == intake.MaxWorkers {
				return intake.ErrTooManyWorkers
			}
			o.workers[at] = o.WorkerID(len(o.workers))
			added = append(added, l.worker(o.workers[at], o.Name, figures))
		}
		if _, ok := figures[duration]; !ok {
			o.untimed++
		}
		e := trace.Event{
			Kind: trace.Kernel, Name: l.name, Start: o.now, Duration: int64(figures[duration]), Worker: o.workers[at],
			Device: wholeNumber(l.device), Stream: wholeNumber(l.stream), Attributes: l.attributes(figures),
		}
		batch.Append(&e)
		o.now += e.Duration
	}
	for _, w := range added {
		o.SetWorker(w)
	}
	return o.Write(&batch)
}

func (t *table) warn(target *intake.Target, untimed int) {
	const exportAgain = "Export it again with ncu --import REPORT --csv."
	if t.cutShort {
		target.Warnf(
			"truncated-input",
			exportAgain,
			"it is cut short; kept the %d launches before the cut",
			target.Events,
		)
	}
	if t.malformed > 0 {
		target.Warnf(
			"malformed-events",
			exportAgain,
			"left out %d malformed or unfinished row(s), the first at line %d",
			t.malformed,
			t.firstMalformed,
		)
	}
	sheet.WarnOfTotals(target, t.totals, t.firstTotal)
	if untimed > 0 {
		target.Warnf("missing-durations", "Add gpu__time_duration.sum to ncu's --metrics.",
			"%d of its %d launches have no duration, and count as 0 in totals", untimed, target.Events)
	}
}

// figures reads the launch's numbers, in nanoseconds, bytes and fractions of one.
func (l *launch) figures(n sheet.Notation) (map[metric]float64, error) {
	figures := map[metric]float64{}
	for _, m := range slices.Sorted(maps.Keys(l.cells)) {
		if m == deviceName {
			continue
		}
		value, err := m.read(l.cells[m], n)
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", l.cells[m].line, err)
		}
		figures[m] = value
	}
	return figures, nil
}

func (m metric) read(c cell, n sheet.Notation) (float64, error) {
	factor, err := m.scale(c.unit)
	if err != nil {
		return 0, err
	}
	value, err := n.Float(c.text, factor == 1 && m != dramRate)
	switch {
	case err != nil:
		return 0, fmt.Errorf("%s: %w; export it again with ncu --print-units base", spellings[m][0], err)
	case value*factor > maxFigure:
		return 0, fmt.Errorf("%s: %.40q is impossibly large", spellings[m][0], c.text)
	case m.isShare():
		return math.Round(value*1e6) / 1e8, nil // so that 61.84 becomes 0.6184 to the last digit
	}
	if strings.Contains(string(m), "shared_") && factor > 1 {
		return unrounded(value * factor), nil
	}
	return math.Round(value * factor), nil
}

// unrounded recovers a size of shared memory from the details page's kilobytes,
// which have two decimals. A few bytes too many could cost a block in occupancy.
func unrounded(bytes float64) float64 {
	const allocationUnit, roundingError = 128, 5
	if nearest := math.Round(bytes/allocationUnit) * allocationUnit; math.Abs(nearest-bytes) <= roundingError {
		return nearest
	}
	return math.Round(bytes)
}

func (l *launch) attributes(figures map[metric]float64) string {
	measured := maps.Clone(figures)
	for _, m := range []metric{processors, registers, staticShared, dynamicShared, gridSize, blockSize} {
		delete(measured, m)
	}
	attributes := map[string]any{"measured": measured}
	for key, size := range map[string][]int64{"grid": dimensions(l.grid, figures[gridSize]), "block": dimensions(l.block, figures[blockSize])} {
		if size != nil {
			attributes[key] = size
		}
	}
	if count, ok := figures[registers]; ok {
		attributes["registers"] = count
	}
	if static, ok := figures[staticShared]; ok {
		attributes["shared_bytes"] = static + figures[dynamicShared]
	}
	text, _ := json.Marshal(attributes) // every number is finite
	return string(text)
}

// dimensions falls back on the total, which is all that older releases print.
func dimensions(text string, total float64) []int64 {
	if sizes := integers(text); len(sizes) == 3 {
		return sizes
	}
	if total > 0 {
		return []int64{int64(total), 1, 1}
	}
	return nil
}

func (l *launch) worker(id int32, file string, figures map[metric]float64) trace.Worker {
	device := map[string]int64{} // with the PyTorch profiler's keys
	if version, err := (sheet.Notation{}).Float(
		l.capability,
		false,
	); err == nil &&
		version < 1000 { // to a spreadsheet it is a number
		tenths := int64(math.Round(10 * version))
		device["computeMajor"], device["computeMinor"] = tenths/10, tenths%10
	}
	if count := figures[processors]; count > 0 {
		device["numSms"] = int64(count)
	}
	properties, _ := json.Marshal(device) // integers always encode
	return trace.Worker{
		ID: id, Host: l.host, PID: wholeNumber(l.pid), File: file, Format: l.format, Untimed: true,
		Device: wholeNumber(l.device), DeviceType: "gpu", DeviceName: l.cells[deviceName].text,
		Details: map[string]json.RawMessage{"device": properties},
	}
}

func wholeNumber(text string) trace.Optional {
	value, err := sheet.Notation{}.Float(text, true)
	if err != nil || value > maxFigure {
		return trace.Optional{}
	}
	return trace.Some(int64(value))
}
