package nsys

import (
	"cmp"
	"encoding/json"
	"regexp"
	"strings"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/jsonscan"
	"github.com/kernelight/kernelight/trace/internal/sqlitefile"
)

// systemInfo is what an export says of the machine and the processes that were recorded.
type systemInfo struct {
	host          string
	versions      map[string]string
	rankOfProcess map[int64]trace.Optional
	// environmentRank is the rank in the launcher's environment. It is known only if the file has one worker.
	environmentRank trace.Optional
	gpuByID         map[trace.Optional]gpuInfo
	// gpuIDs gives the machine's id for a process's device, since a process numbers only the GPUs that it can see.
	gpuIDs map[processDevice]trace.Optional
}

type processDevice struct{ pid, device trace.Optional }

type gpuInfo struct {
	name, uuid string
	properties json.RawMessage
}

// readSystemInfo reads the tables that describe the machine, for an export with the given number of workers.
func readSystemInfo(db *sqlitefile.DB, workerCount int) *systemInfo {
	settings := map[string]string{}
	for _, table := range []string{"TARGET_INFO_SYSTEM_ENV", "META_DATA_EXPORT", "EXPORT_META_DATA"} {
		db.EachRow(table, "name value", func(row sqlitefile.Row) { settings[row.Text(0)] = row.Text(1) })
	}
	info := &systemInfo{
		host:          settings["Hostname"],
		versions:      map[string]string{},
		rankOfProcess: map[int64]trace.Optional{},
		gpuByID:       readGPUs(db),
		gpuIDs:        map[processDevice]trace.Optional{},
	}
	if version := settings["EXPORT_PRODUCT_VERSION"]; version != "" {
		info.versions["nsys"] = version
	}
	if version := settings["CudaDriverVersion"]; version != "" {
		info.versions["cuda_driver"] = version
	}
	if workerCount == 1 {
		info.environmentRank = rankInEnvironment(settings["DeviceEnvironment"])
	}
	db.EachRow("MPI_RANKS", "globalTid rank", func(row sqlitefile.Row) {
		info.rankOfProcess[processOf(row.Int(0))] = row.Number(1)
	})
	db.EachRow("TARGET_INFO_CUDA_DEVICE", "pid cudaId gpuId", func(row sqlitefile.Row) {
		info.gpuIDs[processDevice{pid: row.Number(0), device: row.Number(1)}] = row.Number(2)
	})
	return info
}

// readGPUs returns the machine's GPUs by id. Their properties have the PyTorch profiler's keys.
func readGPUs(db *sqlitefile.DB) map[trace.Optional]gpuInfo {
	const columns = "id name uuid computeMajor computeMinor smCount totalMemory"
	const firstPropertyColumn = 3
	propertyKeys := []string{"computeMajor", "computeMinor", "numSms", "totalGlobalMem"}
	gpus := map[trace.Optional]gpuInfo{}
	db.EachRow("TARGET_INFO_GPU", columns, func(row sqlitefile.Row) {
		properties := map[string]int64{}
		for i, key := range propertyKeys {
			if value := row.Number(firstPropertyColumn + i); value.Known() {
				properties[key] = value.Or(0)
			}
		}
		encoded, _ := json.Marshal(properties) // Integers always encode.
		gpus[row.Number(0)] = gpuInfo{name: row.Text(1), uuid: row.Text(2), properties: encoded}
	})
	return gpus
}

// rankInEnvironment returns the rank that a launcher has put in an environment, which is given as NAME=VALUE pairs
// with semicolons between them. The more specific variables are tried first.
func rankInEnvironment(environment string) trace.Optional {
	var rank trace.Optional
	for _, variable := range []string{"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"} {
		assignment := regexp.MustCompile(`(?:^|;)` + variable + `=(\d+)`)
		if match := assignment.FindStringSubmatch(environment); match != nil {
			rank = cmp.Or(rank, jsonscan.OptionalInt([]byte(match[1])))
		}
	}
	return rank
}

// describeWorker fills in the host, rank, pid and GPU of one of a process's workers.
func (info *systemInfo) describeWorker(process int64, w *trace.Worker) {
	w.Host = info.host
	w.Versions = info.versions
	w.Rank = cmp.Or(info.rankOfProcess[process], info.environmentRank)
	if process != 0 {
		w.PID = trace.Some(process & idMask)
	}
	gpuID := info.gpuIDs[processDevice{pid: w.PID, device: w.Device}]
	gpu, found := info.gpuByID[cmp.Or(gpuID, w.Device)]
	if !found || !w.Device.Known() {
		return
	}
	w.DeviceName = gpu.name
	w.Details = map[string]json.RawMessage{"device": gpu.properties}
	// Without the mapping this may be another GPU of the machine, whose model is likely the same but whose UUID is not.
	if gpuID.Known() && gpu.uuid != "" {
		w.DeviceUUID = "GPU-" + strings.TrimPrefix(gpu.uuid, "GPU-")
	}
}
