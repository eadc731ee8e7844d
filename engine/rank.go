package engine

import (
	"cmp"
	"context"
	"runtime"

	"github.com/kernelight/kernelight/collector/recorder"
	"github.com/kernelight/kernelight/engine/internal/mesh"
	"github.com/kernelight/kernelight/engine/internal/model"
	"github.com/kernelight/kernelight/engine/internal/rails"
)

// readyRank is this process's rank, once every rank of the engine has loaded its weights.
type readyRank struct {
	*model.Rank
	recorder *recorder.Recorder
	// railPorts holds the rail ports of every rank of a prefill engine, rank by rank.
	railPorts []int32
}

// runRank starts this rank's recorder, model and rails, waits for the other ranks, and then calls run.
// It closes the links when run returns or ctx ends.
func runRank(
	ctx context.Context, config Config, settings model.Settings, links *mesh.Mesh, run func(readyRank) error,
) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer links.Close()
	stopClosing := context.AfterFunc(ctx, links.Close)
	defer stopClosing()
	r, err := recorder.Start(describeWorker(config, settings, links.Rank()))
	if err != nil {
		return err
	}
	defer r.Close()
	rank := readyRank{Rank: model.NewRank(settings, links, r), recorder: r}

	var ports []int32
	counters := rails.NewCounters(config.railCount(), config.Sysfs, r)
	switch config.Role {
	case "prefill":
		ports, err = rails.Listen(ctx, cmp.Or(config.RailHost, "127.0.0.1"), counters, rank.ReadKV)
		if err != nil {
			return err
		}
	case "decode":
		client := &rails.Client{Host: config.prefillHost(), Counters: counters}
		rank.Fetch = client.Fetch
	}
	rank.railPorts, err = gatherPorts(links, config.railCount(), ports)
	if err != nil {
		return err
	}
	return run(rank)
}

// gatherPorts returns the rail ports of all ranks. It uses an allreduce, so it also waits for every rank.
func gatherPorts(links *mesh.Mesh, railCount int, ownPorts []int32) ([]int32, error) {
	gathered := make([]float32, links.Size()*railCount)
	for rail, port := range ownPorts {
		gathered[links.Rank()*railCount+rail] = float32(port)
	}
	if err := links.AllReduce(gathered); err != nil {
		return nil, err
	}
	ports := make([]int32, len(gathered))
	for i, port := range gathered {
		ports[i] = int32(port)
	}
	return ports, nil
}

// describeWorker returns the description under which a rank appears in traces.
func describeWorker(config Config, settings model.Settings, rank int) recorder.Worker {
	ranks := map[string]int{"tp": rank % config.TensorParallel}
	if len(settings.StageLayers) > 1 {
		ranks["pp"] = rank / config.TensorParallel
	}
	if config.ExpertParallel {
		ranks["ep"] = ranks["tp"]
	}
	return recorder.Worker{
		Engine:     "kernelight",
		Role:       config.Role,
		Rank:       &rank,
		WorldSize:  settings.Ranks(),
		Ranks:      ranks,
		DeviceType: "cpu",
		DeviceName: "CPU",
		Versions:   map[string]string{"go": runtime.Version()},
	}
}
