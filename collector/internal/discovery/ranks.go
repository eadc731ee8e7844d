package discovery

import (
	"cmp"
	"strconv"

	"github.com/kernelight/kernelight/collector/internal/launcher"
	"github.com/kernelight/kernelight/collector/internal/proc"
	"github.com/kernelight/kernelight/internal/engines"
	"github.com/kernelight/kernelight/internal/redact"
	"github.com/kernelight/kernelight/trace"
)

// describeEngine fills in the worker's engine, role, ranks, replica and profiler URL, from its title, its
// launcher and its environment. They are read anew at each discovery, because a worker learns its ranks
// some time after it starts.
func (p *Process) describeEngine(environment map[string]string) {
	pid := p.PID()
	p.Launcher = launcher.Of(pid)
	title := launcher.TitleOf(pid)
	parent, _ := proc.Parent(pid)
	title.CompleteDataParallelRank(launcher.TitleOf(parent), environment)
	setRoleAndRanks(&p.Worker, title, p.Launcher.Command, environment)

	if advice := p.Launcher.RelaunchAdvice(); advice != "" {
		p.EngineObstacle = "for --engine-url, " + advice
	} else {
		p.EngineURL = p.Launcher.ServerURL()
	}
	p.Worker.Replica = cmp.Or(p.Launcher.RendezvousAddress(), torchrunRendezvous(environment))
	if engine := p.Worker.Engine; engine != "" {
		SetVersion(&p.Worker, engine, proc.PythonPackageVersion(pid, engine))
	}
}

// setRoleAndRanks sets a worker's engine, role, arguments and ranks. It uses RANK and WORLD_SIZE only outside
// vLLM and SGLang, as under torchrun, because those engines do not keep the variables true.
func setRoleAndRanks(w *trace.Worker, title engines.Title, launch engines.Command, environment map[string]string) {
	w.Engine = cmp.Or(title.Engine, launch.Engine)
	w.Role = launch.Role()
	if launch.Engine != "" {
		w.Arguments = redact.Arguments(launch.Arguments)
	}
	if w.Engine == "" {
		w.Rank = parseOptional(environment["RANK"])
		w.WorldSize = parseOptional(environment["WORLD_SIZE"])
	}
	if title.Engine == "" {
		return
	}
	w.Ranks = title.Ranks
	if rank, known := title.GlobalRank(launch); known && !title.IsEngineCore {
		w.Rank = trace.Some(int64(rank))
	}
}

// parseOptional reads a decimal integer. Any other text gives an unknown value.
func parseOptional(text string) trace.Optional {
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		return trace.Some(n)
	}
	return trace.Optional{}
}
