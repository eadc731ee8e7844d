package rocprof

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/importkit"
	"github.com/kernelight/kernelight/trace/internal/jsonscan"
)

// rootKey is the one key at the top of rocprofv3's JSON. Its value has an object for each process.
const rootKey = "rocprofiler-sdk-tool"

// jsonSource is a file such as NAME_results.json.
type jsonSource struct{ input *importkit.Input }

// isResultsJSON reports whether the input is an object whose first key is rootKey.
func isResultsJSON(in *importkit.Input) bool {
	const sniffBytes = 1024
	head, _ := in.Head(sniffBytes)
	cursor := jsonscan.Cursor{Data: bytes.TrimSpace(head)}
	if !cursor.Enter('{') {
		return false
	}
	key, _ := cursor.Key()
	return string(key) == rootKey
}

// jsonReader is the state of one jsonSource's import.
type jsonReader struct {
	sink      *importkit.Sink
	stream    *jsonscan.Stream
	processes []*process
	launches  importkit.LaunchCache
}

// Import writes the events of each process, and a worker for each of its devices. It reads the file a second time if
// the records come before the tables that explain them, as they do once a script has sorted the keys.
func (s jsonSource) Import(ctx context.Context, target *importkit.Target) error {
	r := &jsonReader{sink: importkit.NewSink(ctx, target), launches: importkit.LaunchCache{}}
	if err := s.input.PlanPasses(ctx, 1); err != nil { // This copies a pipe, in case a second pass is needed.
		return err
	}
	if err := r.walkProcesses(s.input, r.readMember); err != nil {
		return err
	}
	if slices.ContainsFunc(r.processes, func(p *process) bool { return p.needsSecondPass }) {
		if err := r.walkProcesses(s.input, r.readMemberInSecondPass); err != nil {
			return err
		}
	}
	if err := cmp.Or(r.sink.Err(), r.reportDamage()); err != nil {
		return err
	}
	return r.sink.Finish("rocprofv3-json", r.describeWorker)
}

// reportDamage returns an error if the JSON broke off before its first event, and warns if it did so later.
func (r *jsonReader) reportDamage() error {
	damage, events := r.stream.Err, r.sink.Len()
	switch {
	case damage != nil && events == 0:
		return fmt.Errorf("it is rocprofv3's JSON, but cannot be read as far as its first event: %w", damage)
	case errors.Is(damage, jsonscan.ErrIncomplete):
		r.sink.WarnTruncated(events)
	case damage != nil:
		r.sink.WarnDamaged(damage, events)
	case events == 0:
		r.sink.Warnf(trace.SkippedInput, "", "it holds no events; record with rocprofv3 --kernel-trace")
	}
	return nil
}

// describeWorker fills in the host, pid and GPU of one of a process's workers.
func (r *jsonReader) describeWorker(processIndex int64, w *trace.Worker) {
	if processIndex >= int64(len(r.processes)) { // The file lists no process.
		return
	}
	p := r.processes[processIndex]
	w.Host = p.host
	w.PID = p.pid
	for _, gpu := range p.gpuOfAgent {
		if gpu.device == w.Device {
			w.DeviceName = gpu.name
			w.Details = map[string]json.RawMessage{"device": gpu.properties}
		}
	}
}

// walkProcesses makes one pass over the file. It calls visit with each key of each process's object, and visit must
// consume that key's value from r.stream. Damage is left in r.stream.Err.
func (r *jsonReader) walkProcesses(in *importkit.Input, visit func(p *process, key string)) error {
	text, err := in.Text()
	if err != nil {
		return err
	}
	stream := jsonscan.NewStream(text)
	r.stream = stream
	index := 0
	walkProcess := func() {
		if index == len(r.processes) {
			r.processes = append(r.processes, newProcess(int64(index)))
		}
		p := r.processes[index]
		index = min(index+1, importkit.MaxWorkers) // The sink refuses the process past its limit.
		stream.WalkObject(func(key string) { visit(p, key) })
	}
	stream.WalkObject(func(key string) {
		switch {
		case key != rootKey:
			stream.Skip()
		case stream.Peek() == '[':
			stream.WalkArray(walkProcess)
		default:
			walkProcess()
		}
	})
	if stream.Err == nil {
		stream.Drain()
	}
	return nil
}

// readMember reads one member of a process's object in the first pass.
func (r *jsonReader) readMember(p *process, key string) {
	stream := r.stream
	switch key {
	case "metadata":
		p.readMetadata(stream.Value())
	case "agents":
		p.hasAgents = true
		stream.EachElement(p.addAgent)
	case "kernel_symbols":
		p.hasSymbols = true
		stream.EachElement(p.addKernelSymbol)
	case "strings":
		p.hasStrings = true
		stream.WalkObject(func(key string) { p.readStrings(stream, key) })
	case "buffer_records":
		p.needsSecondPass = !p.hasAgents || !p.hasStrings || !p.hasSymbols
		if p.needsSecondPass {
			stream.Skip()
		} else {
			r.readRecords(p)
		}
	default:
		stream.Skip()
	}
}

// readMemberInSecondPass reads the records that the first pass had to skip, and skips everything else.
func (r *jsonReader) readMemberInSecondPass(p *process, key string) {
	if p.needsSecondPass && key == "buffer_records" {
		r.readRecords(p)
	} else {
		r.stream.Skip()
	}
}
