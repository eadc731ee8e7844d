package nsys

import (
	"cmp"
	"encoding/json"
	"regexp"
	"strings"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/database"
	"github.com/kernelight/kernelight/trace/internal/jsonscan"
)

type gpu struct {
	name, uuid string
	properties json.RawMessage
}

func (s *session) gpus() map[trace.Optional]gpu {
	// The PyTorch profiler's keys, for the columns after the first three.
	keys := []string{"computeMajor", "computeMinor", "numSms", "totalGlobalMem"}
	gpus := map[trace.Optional]gpu{}
	s.Each("TARGET_INFO_GPU", "id name uuid computeMajor computeMinor smCount totalMemory", func(r database.Row) {
		properties := map[string]int64{}
		for i, key := range keys {
			if r.Number(3 + i).Known() {
				properties[key] = r.Int(3 + i)
			}
		}
		text, _ := json.Marshal(properties) // integers always encode
		gpus[r.Number(0)] = gpu{r.Text(1), r.Text(2), text}
	})
	return gpus
}

// rankIn reads the launcher's environment. An earlier variable is the more specific.
func rankIn(environment string) (rank trace.Optional) {
	for _, name := range []string{"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"} {
		if match := regexp.MustCompile(`(?:^|;)` + name + `=(\d+)`).FindStringSubmatch(environment); match != nil {
			rank = cmp.Or(rank, jsonscan.Optional([]byte(match[1])))
		}
	}
	return rank
}

// describer reads what the file says of its machine, for a file of so many workers.
func (s *session) describer(workers int) func(process int64, w *trace.Worker) {
	system, versions := map[string]string{}, map[string]string{}
	for _, table := range []string{"TARGET_INFO_SYSTEM_ENV", "META_DATA_EXPORT", "EXPORT_META_DATA"} {
		s.Each(table, "name value", func(r database.Row) { system[r.Text(0)] = r.Text(1) })
	}
	for name, key := range map[string]string{"nsys": "EXPORT_PRODUCT_VERSION", "cuda_driver": "CudaDriverVersion"} {
		if system[key] != "" {
			versions[name] = system[key]
		}
	}
	var onlyRank trace.Optional
	if workers == 1 {
		onlyRank = rankIn(system["DeviceEnvironment"])
	}
	ranks := map[int64]trace.Optional{}
	s.Each("MPI_RANKS", "globalTid rank", func(r database.Row) { ranks[processOf(r.Int(0))] = r.Number(1) })
	// A process numbers only the GPUs that it can see.
	gpus, gpuIDs := s.gpus(), map[[2]trace.Optional]trace.Optional{}
	s.Each(
		"TARGET_INFO_CUDA_DEVICE",
		"pid cudaId gpuId",
		func(r database.Row) { gpuIDs[[2]trace.Optional{r.Number(0), r.Number(1)}] = r.Number(2) },
	)

	return func(process int64, w *trace.Worker) {
		w.Host, w.Versions, w.Rank = system["Hostname"], versions, cmp.Or(ranks[process], onlyRank)
		if process != 0 {
			w.PID = trace.Some(process & idMask)
		}
		id := gpuIDs[[2]trace.Optional{w.PID, w.Device}]
		if g, known := gpus[cmp.Or(id, w.Device)]; known && w.Device.Known() {
			w.DeviceName, w.Details = g.name, map[string]json.RawMessage{"device": g.properties}
			if id.Known() && g.uuid != "" {
				w.DeviceUUID = "GPU-" + strings.TrimPrefix(g.uuid, "GPU-")
			}
		}
	}
}
