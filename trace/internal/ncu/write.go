package ncu

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/csvtable"
	"github.com/kernelight/kernelight/trace/internal/importkit"
)

// workerKey identifies a process on a device.
type workerKey struct{ host, pid, device string }

// launchWriter converts launches to kernel events. The file has no times, so they follow one another from time 0.
type launchWriter struct {
	target    *importkit.Target
	workerIDs map[workerKey]int32
	nextStart int64

	withoutDuration int
	duplicates      csvtable.DuplicateDetector
}

// write converts launches whose numbers are in the given style, and writes them and their new workers.
func (w *launchWriter) write(launches []*launch, style csvtable.NumberStyle) error {
	var batch trace.Batch
	var newWorkers []trace.Worker
	for _, l := range launches {
		values, err := l.parseMetrics(style)
		if err != nil {
			return err
		}
		if w.duplicates.IsDuplicate([]string{l.host, l.key.pid, l.key.id, l.kernelName, fmt.Sprint(values)}) {
			continue
		}
		key := workerKey{host: l.host, pid: l.key.pid, device: l.device}
		workerID, seen := w.workerIDs[key]
		if !seen {
			if len(w.workerIDs) == importkit.MaxWorkers {
				return importkit.ErrTooManyWorkers
			}
			workerID = w.target.WorkerID(len(w.workerIDs))
			w.workerIDs[key] = workerID
			newWorkers = append(newWorkers, l.newWorker(workerID, w.target.Name, values))
		}
		duration, hasDuration := values[metricDuration]
		if !hasDuration {
			w.withoutDuration++
		}
		batch.Append(&trace.Event{
			Kind:       trace.Kernel,
			Name:       l.kernelName,
			Start:      w.nextStart,
			Duration:   int64(duration),
			Worker:     workerID,
			Device:     parseInteger(l.device),
			Stream:     parseInteger(l.stream),
			Attributes: l.encodeAttributes(values),
		})
		w.nextStart += int64(duration)
	}
	for _, worker := range newWorkers {
		w.target.SetWorker(worker)
	}
	return w.target.Write(&batch)
}

// parseMetrics returns the launch's numeric metrics, in nanoseconds, bytes and fractions of one.
func (l *launch) parseMetrics(style csvtable.NumberStyle) (map[metric]float64, error) {
	values := map[metric]float64{}
	for _, m := range slices.Sorted(maps.Keys(l.cells)) { // The order makes the error the same in every run.
		if m == metricDeviceName {
			continue
		}
		value, err := m.parse(l.cells[m], style)
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", l.cells[m].line, err)
		}
		values[m] = value
	}
	return values, nil
}

// configurationMetrics describe the launch or its device, and so are not listed among what was measured.
var configurationMetrics = []metric{
	metricSMCount, metricRegisters, metricStaticShared, metricDynamicShared, metricGridSize, metricBlockSize,
}

// encodeAttributes returns the JSON attributes of the launch's event: its configuration, and what was measured.
func (l *launch) encodeAttributes(values map[metric]float64) string {
	measured := maps.Clone(values)
	for _, m := range configurationMetrics {
		delete(measured, m)
	}
	attributes := map[string]any{"measured": measured}
	if grid := parseDimensions(l.grid, values[metricGridSize]); grid != nil {
		attributes["grid"] = grid
	}
	if block := parseDimensions(l.block, values[metricBlockSize]); block != nil {
		attributes["block"] = block
	}
	if registers, known := values[metricRegisters]; known {
		attributes["registers"] = registers
	}
	if static, known := values[metricStaticShared]; known {
		attributes["shared_bytes"] = static + values[metricDynamicShared]
	}
	encoded, _ := json.Marshal(attributes) // Every number is finite.
	return string(encoded)
}

// parseDimensions parses a text such as "(256, 1, 1)". Older releases print only the total, which then becomes the
// first dimension. It returns nil if neither is known.
func parseDimensions(text string, total float64) []int64 {
	var sizes []int64
	for digits := range strings.FieldsFuncSeq(text, func(r rune) bool { return r < '0' || r > '9' }) {
		if size, err := strconv.ParseInt(digits, 10, 64); err == nil {
			sizes = append(sizes, size)
		}
	}
	switch {
	case len(sizes) == 3:
		return sizes
	case total > 0:
		return []int64{int64(total), 1, 1}
	}
	return nil
}

// newWorker describes the process and the device that the launch ran on.
func (l *launch) newWorker(id int32, fileName string, values map[metric]float64) trace.Worker {
	const maxComputeCapability = 1000
	properties := map[string]int64{} // It has the PyTorch profiler's keys.
	// A spreadsheet takes a compute capability such as 9.0 for a number, and may write it as 9 or 9,0.
	capability, err := csvtable.NumberStyle{}.ParseFloat(l.computeCapability, false)
	if err == nil && capability < maxComputeCapability {
		tenths := int64(math.Round(10 * capability))
		properties["computeMajor"] = tenths / 10
		properties["computeMinor"] = tenths % 10
	}
	if count := values[metricSMCount]; count > 0 {
		properties["numSms"] = int64(count)
	}
	encoded, _ := json.Marshal(properties) // Integers always encode.
	return trace.Worker{
		ID:         id,
		Host:       l.host,
		PID:        parseInteger(l.key.pid),
		File:       fileName,
		Format:     l.format,
		Untimed:    true,
		Device:     parseInteger(l.device),
		DeviceType: "gpu",
		DeviceName: l.cells[metricDeviceName].text,
		Details:    map[string]json.RawMessage{"device": encoded},
	}
}

// parseInteger parses an id, which may have thousands separators. The result is unknown for any other text.
func parseInteger(text string) trace.Optional {
	value, err := csvtable.NumberStyle{}.ParseFloat(text, true)
	if err != nil || value > maxValue {
		return trace.Optional{}
	}
	return trace.Some(int64(value))
}
