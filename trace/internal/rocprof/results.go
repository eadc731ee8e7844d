package rocprof

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/intake"
	"github.com/kernelight/kernelight/trace/internal/jsonscan"
)

const rootKey = "rocprofiler-sdk-tool"

// results is the JSON, which has an entry for each process.
type results struct{ input *intake.Input }

func isResults(in *intake.Input) bool {
	head, _ := in.Head(1024) // a later format says why it cannot be read
	c := jsonscan.Cursor{Data: bytes.TrimSpace(head)}
	if !c.Enter('{') {
		return false
	}
	key, _ := c.Key()
	return string(key) == rootKey
}

// process is the tables by which one process's records are read.
type process struct {
	number     int64
	host       string
	pid        trace.Optional
	gpus       map[int64]gpu // by agent
	symbols    map[int64]symbol
	operations [][]string // by kind of record
	marks      marks

	hasAgents, hasNames, hasSymbols bool
	postponed                       bool // its records came before its tables
}

type gpu struct {
	device     trace.Optional
	model      string
	properties json.RawMessage
}

type symbol struct {
	name      string
	registers trace.Optional
}

type resultsReader struct {
	*intake.Sink
	stream    *jsonscan.Stream
	processes []*process
	launches  intake.Launches
}

// Import reads the file once, or twice if a script has sorted its keys.
func (f results) Import(ctx context.Context, target *intake.Target) error {
	r := &resultsReader{Sink: intake.NewSink(ctx, target), launches: intake.Launches{}}
	err := f.input.WillRead(ctx, 1)
	if err == nil {
		err = r.eachMember(f.input, r.readMember)
	}
	for _, p := range r.processes {
		if p.postponed && err == nil {
			err = r.eachMember(f.input, r.readPostponed)
			break
		}
	}
	switch damage := r.streamErr(); {
	case err != nil || r.Err() != nil:
		return cmp.Or(err, r.Err())
	case damage != nil && r.Len() == 0:
		return fmt.Errorf("it is rocprofv3's, but before its first event %w", damage)
	case errors.Is(damage, jsonscan.ErrIncomplete):
		target.Warnf(
			"truncated-input",
			intake.FetchAgain,
			"it is cut short; kept the %d whole events before the cut",
			r.Len(),
		)
	case damage != nil:
		target.Warnf(
			"damaged-input",
			intake.FetchAgain,
			"it is damaged (%v); kept the %d events before that",
			damage,
			r.Len(),
		)
	case r.Len() == 0:
		target.Warnf(trace.SkippedInput, "", "it holds no events; record with rocprofv3 --kernel-trace")
	}
	return r.Finish("rocprofv3-json", r.describe)
}

func (r *resultsReader) streamErr() error {
	if r.stream == nil {
		return nil
	}
	return r.stream.Err
}

func (r *resultsReader) describe(number int64, w *trace.Worker) {
	if number >= int64(len(r.processes)) {
		return
	}
	p := r.processes[number]
	w.Host, w.PID = p.host, p.pid
	for _, g := range p.gpus {
		if g.device == w.Device {
			w.DeviceName, w.Details = g.model, map[string]json.RawMessage{"device": g.properties}
		}
	}
}

// eachMember stops at the value of each member of each process.
func (r *resultsReader) eachMember(in *intake.Input, visit func(p *process, key string)) error {
	text, err := in.Text()
	if err != nil {
		return err
	}
	s, count := jsonscan.NewStream(text), 0
	r.stream = s
	readProcess := func() {
		if count == len(r.processes) {
			r.processes = append(
				r.processes,
				&process{number: int64(count), gpus: map[int64]gpu{}, symbols: map[int64]symbol{}},
			)
		}
		p := r.processes[count]
		count = min(count+1, intake.MaxWorkers) // the sink refuses the one past its limit
		s.Object(func(key string) { visit(p, key) })
	}
	s.Object(func(key string) {
		switch {
		case key != rootKey:
			s.Skip()
		case s.Peek() == '[':
			s.Array(readProcess)
		default:
			readProcess()
		}
	})
	if s.Err == nil { // gzip checks its sum only at the end
		s.Drain()
	}
	return nil
}

func (r *resultsReader) readMember(p *process, key string) {
	switch s := r.stream; key {
	case "metadata":
		metadata := gjson.ParseBytes(s.Value())
		p.host, p.pid = metadata.Get("node.hostname").Str, numberIn(metadata, "pid")
	case "agents":
		p.hasAgents = true
		s.Elements(p.addAgent)
	case "kernel_symbols":
		p.hasSymbols = true
		s.Elements(p.addSymbol)
	case "strings":
		p.hasNames = true
		s.Object(func(key string) { p.readNames(s, key) })
	case "buffer_records":
		p.postponed = !p.hasAgents || !p.hasNames || !p.hasSymbols
		if p.postponed {
			s.Skip()
		} else {
			r.readRecords(p)
		}
	default:
		s.Skip()
	}
}

func (r *resultsReader) readPostponed(p *process, key string) {
	if p.postponed && key == "buffer_records" {
		r.readRecords(p)
	} else {
		r.stream.Skip()
	}
}

func numberIn(object gjson.Result, path string) trace.Optional {
	return jsonscan.Optional([]byte(object.Get(path).Raw))
}

func (p *process) addAgent(text []byte) {
	const isGPU = 2
	if agent := gjson.ParseBytes(text); agent.Get("type").Int() == isGPU {
		p.gpus[agent.Get("id.handle").Int()] = gpu{
			device: cmp.Or(
				numberIn(agent, "gpu_index"),
				numberIn(agent, "logical_node_type_id"),
				trace.Some(int64(len(p.gpus))),
			),
			model: cmp.Or(
				agent.Get("product_name").Str,
				agent.Get("name").Str,
			),
			properties: fmt.Appendf(nil, `{"numSms":%d}`, agent.Get("cu_count").Int()),
		}
	}
}

func (p *process) addSymbol(text []byte) {
	s := gjson.ParseBytes(text)
	name := cmp.Or(s.Get("formatted_kernel_name").Str, s.Get("demangled_kernel_name").Str, s.Get("kernel_name").Str)
	p.symbols[s.Get("kernel_id").Int()] = symbol{strings.Clone(name), numberIn(s, "arch_vgpr_count")}
}

func (p *process) readNames(s *jsonscan.Stream, key string) {
	switch key {
	case "buffer_records":
		s.Elements(func(text []byte) {
			var names []string
			for _, operation := range gjson.GetBytes(text, "operations").Array() {
				names = append(names, operation.Str)
			}
			p.operations = append(p.operations, names)
		})
	case "marker_api":
		s.Elements(p.marks.add)
	default:
		s.Skip()
	}
}
