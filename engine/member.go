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

// member is a rank that is ready, as are all the others.
type member struct {
	*model.Rank
	recorder  *recorder.Recorder
	railPorts []int32 // of every rank, if this is a prefill engine
}

func runRank(
	ctx context.Context,
	config Config,
	settings model.Settings,
	links *mesh.Mesh,
	work func(member) error,
) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer links.Close()
	defer context.AfterFunc(ctx, links.Close)()
	r, err := recorder.Start(describe(config, settings, links.Rank()))
	if err != nil {
		return err
	}
	defer r.Close()
	m := member{Rank: model.NewRank(settings, links, r), recorder: r}

	var ports []int32
	switch counters := rails.NewCounters(config.rails(), config.Sysfs, r); config.Role {
	case "prefill":
		ports, err = rails.Listen(ctx, cmp.Or(config.RailHost, "127.0.0.1"), counters, m.ReadKV)
		if err != nil {
			return err
		}
	case "decode":
		m.Fetch = (&rails.Client{Host: config.prefillHost(), Counters: counters}).Fetch
	}
	// One allreduce waits for every rank, and gathers their ports.
	gathered := make([]float32, links.Size()*config.rails())
	for rail, port := range ports {
		gathered[links.Rank()*config.rails()+rail] = float32(port)
	}
	if err := links.AllReduce(gathered); err != nil {
		return err
	}
	for _, port := range gathered {
		m.railPorts = append(m.railPorts, int32(port))
	}
	return work(m)
}

func describe(config Config, settings model.Settings, rank int) recorder.Worker {
	ranks := map[string]int{"tp": rank % config.TensorParallel}
	if len(settings.Split) > 1 {
		ranks["pp"] = rank / config.TensorParallel
	}
	if config.ExpertParallel {
		ranks["ep"] = ranks["tp"]
	}
	return recorder.Worker{
		Engine: "kernelight", Role: config.Role, Rank: &rank, WorldSize: settings.Ranks(), Ranks: ranks,
		DeviceType: "cpu", DeviceName: "CPU", Versions: map[string]string{"go": runtime.Version()},
	}
}
