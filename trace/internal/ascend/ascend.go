// Package ascend imports what Huawei's Ascend profilers write: timelines, kernel tables and databases.
package ascend

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/intake"
	"github.com/kernelight/kernelight/trace/internal/jsonscan"
)

// Format is that of torch_npu's profiler and of msprof.
var Format = intake.Format{Recognise: recognise, Gather: gather, Place: placeStages}

// form is one of the ways in which a recording is written out.
type form interface {
	format() string
	read(ctx context.Context, into *recording) error
}

type part struct {
	form
	input *intake.Input
}

// source is the files of one process's recording. Several are slices of it, or its devices.
type source struct {
	parts  []part
	worker trace.Worker // what the first file's name and neighbours say
}

func recognise(ctx context.Context, in *intake.Input) (intake.Source, error) {
	for _, find := range []func(context.Context, *intake.Input) (form, error){findDatabase, findTable, findTimeline} {
		if f, err := find(ctx, in); err != nil {
			return nil, err
		} else if f != nil {
			return &source{parts: []part{{f, in}}}, nil
		}
	}
	return nil, nil
}

// recording is the state of one source's import.
type recording struct {
	*intake.Sink
	worker    trace.Worker // what its workers have in common
	ranks     map[trace.Optional]trace.Optional
	models    map[trace.Optional]string // both by device
	passes    map[string]int            // sends and receives, by group
	attention int
	tracks    *tracks // shared by the slices of a timeline
}

// Import writes a worker for each device.
func (s *source) Import(ctx context.Context, target *intake.Target) error {
	r := &recording{
		Sink: intake.NewSink(ctx, target), worker: s.worker,
		ranks: map[trace.Optional]trace.Optional{}, models: map[trace.Optional]string{}, passes: map[string]int{},
	}
	if err := r.surveyTimelines(ctx, s.parts); err != nil {
		return err
	}
	for _, p := range s.parts {
		if err := target.Within(p.input, func() error { return p.read(ctx, r) }); err != nil {
			return err
		}
	}
	return r.Finish(s.parts[0].format(), func(_ int64, w *trace.Worker) {
		w.Host, w.PID, w.Engine, w.Versions = r.worker.Host, r.worker.PID, r.worker.Engine, r.worker.Versions
		w.Rank, w.WorldSize, w.Ranks = cmp.Or(r.ranks[w.Device], r.worker.Rank), r.worker.WorldSize, r.worker.Ranks
		w.DeviceName = r.models[w.Device]
		if groups := r.pipelineGroups(); groups != nil {
			text, _ := json.Marshal(groups) // strings always encode
			w.Details = map[string]json.RawMessage{pipelineGroupsKey: text}
		}
	})
}

// noID is what the profiler writes where a task has no model, stream or connection.
const noID = 1<<32 - 1

func idOf(number trace.Optional) trace.Optional {
	if n := number.Or(noID); n < 0 || n == noID {
		return trace.Optional{}
	}
	return number
}

// carrier matches the device's side of a collective, which is listed in its own right too.
var carrier = regexp.MustCompile(`^(AivKernel|\w+AicpuKernel)$`)

func isCarrier(name string) bool {
	return strings.HasSuffix(name, "Kernel") && carrier.MatchString(name)
}

func isCollective(name string) bool { return strings.HasPrefix(name, "hcom_") }

// addKernel takes a kernel with the number of its blocks, and of the graph that ran it.
func (r *recording) addKernel(e *trace.Event, launches intake.Launches, blocks, model trace.Optional) {
	launch := intake.Launch{Grid: [3]int64{blocks.Or(0), 1, 1}, Registers: -1, SharedBytes: -1}
	if idOf(model).Known() {
		launch.Graph = model.Or(0) + 1 // models count from 0
	}
	e.Kind, e.Attributes = trace.Kernel, launches.Attributes(launch)
	if strings.Contains(e.Name, "Attention") {
		r.attention++
	}
	r.Add(0, e)
}

// collectiveName is as in hcom_allReduce__612_4_1: the operation, the end of the group's hash, and the count in that group.
var collectiveName = regexp.MustCompile(`^hcom_([A-Za-z]+)_[A-Za-z]*_(\d+)_(\d+)`)

func (r *recording) addCollective(e *trace.Event) {
	e.Kind = trace.Collective
	if match := collectiveName.FindStringSubmatch(e.Name); match != nil {
		operation, group := strings.ToLower(match[1]), match[2]
		e.Attributes = fmt.Sprintf(`{"collective":"%s","group":"%s"}`, operation, group)
		e.Sequence = jsonscan.Optional([]byte(match[3]))
		if slices.Contains([]string{"send", "receive", "batchsendrecv"}, operation) {
			r.passes[strings.Clone(group)]++
		}
	}
	r.Add(0, e)
}

var elementSizes = map[string]int64{
	"INT8": 1, "UINT8": 1, "HIF8": 1, "FP8E4M3": 1, "FP8E5M2": 1, "INT16": 2, "UINT16": 2, "FP16": 2, "BFP16": 2,
	"INT32": 4, "UINT32": 4, "FP32": 4, "INT64": 8, "UINT64": 8, "FP64": 8, "INT128": 16,
}

// messageSize is known only where count covers the whole message. For a gather or a scatter it is one rank's part.
func messageSize(name, dtype string, count trace.Optional) trace.Optional {
	const mostElements = 1 << 50
	lower := strings.ToLower(name)
	if n, size := count.Or(0), elementSizes[dtype]; n > 0 && n < mostElements && size > 0 &&
		!strings.Contains(
			lower,
			"gather",
		) && !strings.Contains(lower, "scatter") && !strings.Contains(lower, "alltoall") {
		return trace.Some(n * size)
	}
	return trace.Optional{}
}
