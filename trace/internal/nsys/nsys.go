// Package nsys imports the SQLite export of NVIDIA Nsight Systems. It imports a report (.nsys-rep) by having the
// nsys program export it first.
package nsys

import (
	"context"
	"regexp"
	"strings"

	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/importkit"
	"github.com/kernelight/kernelight/trace/internal/sqlitefile"
)

// Format imports the exports and reports of Nsight Systems.
var Format = importkit.Format{Recognize: recognize, GroupFiles: preferExports}

var (
	incompleteProfile = finding.Register("incomplete-profile", "import",
		"Nsight Systems says that it lost some of its CUDA records.")
	graphsNotOpened = finding.Register("graphs-not-opened", "import",
		"Nsight Systems recorded launches of CUDA graphs without their kernels, so that time counts as idle.")
)

const (
	kernelTable = "CUPTI_ACTIVITY_KIND_KERNEL"
	memcpyTable = "CUPTI_ACTIVITY_KIND_MEMCPY"
	memsetTable = "CUPTI_ACTIVITY_KIND_MEMSET"
	graphTable  = "CUPTI_ACTIVITY_KIND_GRAPH_TRACE"
	syncTable   = "CUPTI_ACTIVITY_KIND_SYNCHRONIZATION"
	callTable   = "CUPTI_ACTIVITY_KIND_RUNTIME"
)

// exportSource is an SQLite export.
type exportSource struct{ input *importkit.Input }

// recognize accepts a report by its first bytes, and an SQLite file by its tables.
func recognize(ctx context.Context, in *importkit.Input) (importkit.Source, error) {
	if in.HasPrefix(reportMagic) {
		return reportSource{in}, nil
	}
	isExport, err := sqlitefile.HasTableWithPrefix(ctx, in, "StringIds", "META_DATA_EXPORT", "EXPORT_META_DATA")
	if !isExport {
		return nil, err
	}
	return exportSource{in}, nil
}

// exportReader is the state of one export's import.
type exportReader struct {
	db      *sqlitefile.DB
	sink    *importkit.Sink
	strings *sqlitefile.StringTable

	sessionStart  int64 // The file's times count from it.
	hasGPUWork    bool
	unendedRanges int // It counts the NVTX ranges that have no end.
}

// Import writes the export's events, and a worker for each process on each GPU.
func (s exportSource) Import(ctx context.Context, target *importkit.Target) error {
	db, err := sqlitefile.Open(ctx, s.input)
	if err != nil {
		return err
	}
	defer db.Close()
	r := &exportReader{db: db, sink: importkit.NewSink(ctx, target), strings: db.LoadStringTable("StringIds")}
	db.EachRow("TARGET_INFO_SESSION_START_TIME", "utcEpochNs", func(row sqlitefile.Row) { r.sessionStart = row.Int(0) })
	target.Origin = r.sessionStart
	workerCount := r.reserveWorkers()
	r.hasGPUWork = workerCount > 0
	system := readSystemInfo(db, workerCount)

	r.readKernels()
	r.readMemcpys()
	r.readMemsets()
	r.readGraphLaunches()
	r.readAPICalls()
	r.readNVTXRanges()
	r.readSynchronizations()
	r.forwardDiagnostics()
	r.warnOfMissingEvents()
	if err := r.sink.Err(); err != nil {
		return err
	}
	if err := db.ReportFailure(r.sink); err != nil {
		return err
	}
	return r.sink.Finish("nsys-sqlite", system.describeWorker)
}

// reserveWorkers makes a worker for each process on each GPU, ordered by device, and returns their number.
func (r *exportReader) reserveWorkers() int {
	var queries []string
	for _, table := range []string{kernelTable, memcpyTable, memsetTable, graphTable} {
		queries = append(queries, "SELECT DISTINCT * FROM ("+r.db.SelectSQL(table, "deviceId globalPid")+")")
	}
	count := 0
	r.db.Query(strings.Join(queries, " UNION ")+" ORDER BY 1, 2", func(row sqlitefile.Row) {
		device, globalID := row.Number(0), row.Int(1)
		r.sink.ReserveWorker(processOf(globalID), device)
		count++
	})
	return count
}

// A global id has the thread in its lowest 24 bits, the pid in the next 24, and the machine above those.
const (
	idBits = 24
	idMask = 1<<idBits - 1
)

// processOf returns the part of a global id that identifies a process: its machine and its pid.
func processOf(globalID int64) int64 { return globalID >> idBits }

func threadOf(globalID int64) trace.Optional { return trace.Some(globalID & idMask) }

// addEvent makes an event's time absolute, and passes it to the sink. It drops the events of processes that never
// use a GPU, such as launchers and data loaders, unless no process uses one.
func (r *exportReader) addEvent(globalID int64, e *trace.Event) {
	if e.Start < importkit.EpochFloor { // An export with --ts-normalize counts from the epoch already.
		e.Start += r.sessionStart
	}
	if process := processOf(globalID); !r.hasGPUWork || r.sink.HasProcess(process) {
		r.sink.Add(process, e)
	}
	if r.db.Err == nil {
		r.db.Err = r.sink.Err() // This stops the query.
	}
}

// lostRecords matches the diagnostics about a loss that is certain. It does not match "Not all CUDA events might
// have been collected".
var lostRecords = regexp.MustCompile(`(?i)\b(dropped|lost|overflow|incomplete)`)

// forwardDiagnostics turns the profiler's own warnings about lost CUDA records into warnings of the trace.
// If the file has no GPU work, its other warnings about CUDA are forwarded too, since they may say why.
func (r *exportReader) forwardDiagnostics() {
	const (
		severityWarning = 2
		severityError   = 3
		maxForwarded    = 6
	)
	forwarded := map[string]bool{}
	r.db.EachRow("DIAGNOSTIC_EVENT", "severity text", func(row sqlitefile.Row) {
		isProblem := row.Int(0) == severityWarning || row.Int(0) == severityError
		text := strings.Join(strings.Fields(row.Text(1)), " ")
		isAboutCUDA := strings.Contains(text, "CUDA") || strings.Contains(text, "CUPTI")
		if !isProblem || !isAboutCUDA || forwarded[text] || len(forwarded) == maxForwarded {
			return
		}
		id := trace.SkippedInput
		if lostRecords.MatchString(text) {
			id = incompleteProfile
		} else if r.hasGPUWork && !strings.Contains(text, "Not all") {
			return
		}
		forwarded[text] = true
		r.sink.Warnf(id, "See the report's Diagnostics Summary in Nsight Systems.", "Nsight Systems said: %.300q", text)
	})
}

func (r *exportReader) warnOfMissingEvents() {
	if !r.hasGPUWork {
		r.sink.Warnf(trace.SkippedInput, "", "it holds no GPU work; record with nsys profile --trace=cuda,nvtx")
	}
	if r.unendedRanges > 0 {
		r.sink.Warnf(trace.SkippedInput, "", "left out %d NVTX range(s) that never end", r.unendedRanges)
	}
}
