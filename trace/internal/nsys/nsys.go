// Package nsys imports the SQLite export of Nsight Systems, and its reports through nsys itself.
package nsys

import (
	"context"
	"fmt"
	"regexp"
	"strings"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/database"
	"github.com/kernelight/kernelight/trace/internal/intake"
)

// Format is that of Nsight Systems.
var Format = intake.Format{Recognise: recognise, Gather: preferExports}

const (
	kernelTable = "CUPTI_ACTIVITY_KIND_KERNEL"
	copyTable   = "CUPTI_ACTIVITY_KIND_MEMCPY"
	fillTable   = "CUPTI_ACTIVITY_KIND_MEMSET"
	graphTable  = "CUPTI_ACTIVITY_KIND_GRAPH_TRACE"
	callTable   = "CUPTI_ACTIVITY_KIND_RUNTIME"
)

type export struct{ input *intake.Input }

func recognise(ctx context.Context, in *intake.Input) (intake.Source, error) {
	if in.StartsWith(reportMagic) {
		return report{in}, nil
	}
	if ours, err := database.HasTable(ctx, in, "StringIds", "META_DATA_EXPORT", "EXPORT_META_DATA"); !ours {
		return nil, err
	}
	return export{in}, nil
}

// session is the state of one file's import.
type session struct {
	*database.DB
	sink    *intake.Sink
	strings *database.Strings
	origin  int64 // what times count from
	hasGPU  bool
	unended int // NVTX ranges
}

// Import writes a worker for each process on each GPU.
func (x export) Import(ctx context.Context, target *intake.Target) error {
	db, err := database.Open(ctx, x.input)
	if err != nil {
		return err
	}
	defer db.Close()
	s := &session{DB: db, sink: intake.NewSink(ctx, target), strings: db.Strings("StringIds")}
	s.Each("TARGET_INFO_SESSION_START_TIME", "utcEpochNs", func(r database.Row) { s.origin = r.Int(0) })
	target.Origin = s.origin
	describe := s.describer(s.reserveWorkers())
	for _, read := range []func(){s.readKernels, s.readCopies, s.readGraphs, s.readCalls, s.readRanges, s.readWaits} {
		read()
	}
	s.passOnDiagnostics()
	if s.sink.Err() != nil {
		return s.sink.Err()
	}
	if err := db.Settle(s.sink); err != nil {
		return err
	}
	return s.sink.Finish("nsys-sqlite", describe)
}

// reserveWorkers orders the workers by device, and counts them.
func (s *session) reserveWorkers() (workers int) {
	var parts []string
	for _, table := range []string{kernelTable, copyTable, fillTable, graphTable} {
		parts = append(parts, "SELECT DISTINCT * FROM ("+s.Select(table, "deviceId globalPid")+")")
	}
	s.Query(strings.Join(parts, " UNION ")+" ORDER BY 1, 2", func(r database.Row) {
		s.sink.Reserve(processOf(r.Int(1)), r.Number(0))
		workers++
	})
	s.hasGPU = workers > 0
	return workers
}

// A global id has the thread in its lowest 24 bits, the pid in the next 24, and the machine above.
const idBits, idMask = 24, 1<<24 - 1

func processOf(globalID int64) int64 { return globalID >> idBits }

func (s *session) add(globalID int64, e *trace.Event) {
	if e.Start < intake.EpochFloor { // an export with --ts-normalize counts from the epoch already
		e.Start += s.origin
	}
	// Launchers and loaders that never use a GPU are no workers.
	if process := processOf(globalID); !s.hasGPU || s.sink.Has(process) {
		s.sink.Add(process, e)
	}
	if s.Err == nil {
		s.Err = s.sink.Err()
	}
}

// lostRecords matches what Nsight Systems says of a loss that is certain. Its "Not all CUDA events might have been
// collected" names none.
var lostRecords = regexp.MustCompile(`(?i)\b(dropped|lost|overflow|incomplete)`)

// passOnDiagnostics stores what the profiler said of records that it lost.
func (s *session) passOnDiagnostics() {
	said := map[string]bool{}
	s.Each("DIAGNOSTIC_EVENT", "severity text", func(r database.Row) {
		const warning, failure, most = 2, 3, 6
		text := strings.Join(strings.Fields(r.Text(1)), " ")
		aboutGPU := strings.Contains(text, "CUDA") || strings.Contains(text, "CUPTI")
		if r.Int(0) != warning && r.Int(0) != failure || !aboutGPU || said[text] || len(said) == most {
			return
		}
		id := trace.SkippedInput
		if lostRecords.MatchString(text) {
			id = "incomplete-profile"
		} else if s.hasGPU && !strings.Contains(text, "Not all") {
			return
		}
		said[text] = true
		s.sink.Warnf(id, "See the report's Diagnostics Summary in Nsight Systems.", "Nsight Systems said: %.300q", text)
	})
	if !s.hasGPU {
		s.sink.Warnf(trace.SkippedInput, "", "it holds no GPU work; record with nsys profile --trace=cuda,nvtx")
	}
	if s.unended > 0 {
		s.sink.Warnf(trace.SkippedInput, "", "left out %d NVTX range(s) that never end", s.unended)
	}
}

func (s *session) readGraphs() {
	var count, nanoseconds int64
	s.eachOnDevice(graphTable, "graphId", func(e *trace.Event, r database.Row) {
		e.Kind, e.Name = trace.Annotation, fmt.Sprint("CUDA graph ", r.Int(0))
		count, nanoseconds = count+1, nanoseconds+e.Duration
	})
	if count > 0 {
		s.sink.Warnf(
			"graphs-not-opened",
			"Record again with nsys profile --cuda-graph-trace=node.",
			"%d launch(es) of CUDA graphs, %.1f ms in all, were recorded without their kernels, so that time counts as idle",
			count,
			float64(nanoseconds)/1e6,
		)
	}
}
