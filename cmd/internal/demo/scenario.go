package demo

import (
	"slices"
	"time"

	"github.com/kernelight/kernelight/engine/load"
)

// Scenario reproduces an incident using only a parallel layout, a load and the engine's limits.
// At most two ranks are busy at once, so it works on two cores.
type Scenario struct {
	Name, About string

	// flags configure the engine that takes the requests.
	flags []string
	// prefillFlags configure a prefill engine behind it. They are nil if there is none.
	prefillFlags []string
	// overTCP makes the engine listen on a port instead of a Unix socket.
	overTCP bool
	// clients send the load. The last client's report is the one that is shown.
	clients []client
	// repeatUntilFailure repeats the load until some request fails, for a fault that depends on a race.
	repeatUntilFailure bool
}

// client is one source of load, which starts after its delay.
type client struct {
	name  string
	delay time.Duration
	load.Options
}

// steadyClient keeps the given number of requests in flight. Its prompts have the given lengths, equally often.
func steadyClient(concurrency, outputTokens int, promptTokens ...int) client {
	c := client{name: "client"}
	c.Completions = true
	c.Levels = []load.Level{{Concurrency: concurrency}}
	c.Workload.OutputTokens = outputTokens
	for _, tokens := range promptTokens {
		c.Workload.Lengths = append(c.Workload.Lengths, load.Length{Tokens: tokens, Weight: 1})
	}
	return c
}

const (
	e2eTimeout = 2 * time.Second
	keepAlive  = 10 * time.Millisecond
)

// impatientClient asks for long answers and gives up on each at once, which leaves abandoned requests running.
func impatientClient() client {
	c := steadyClient(4, 2000, 24)
	c.name = "impatient-client"
	c.Timeout = 100 * time.Millisecond
	c.Duration = e2eTimeout
	return c
}

// patientClient sends one request, after the abandoned ones have filled the engine.
func patientClient() client {
	c := steadyClient(1, 300, 24)
	c.delay = e2eTimeout / 4
	c.Requests = 1
	return c
}

// poolingClient keeps idle connections far longer than the engine does, and pauses for just the engine's timeout.
func poolingClient() client {
	c := steadyClient(1, 1, 16)
	c.IdleTimeout = 90 * time.Second
	c.Workload.TurnTokens = 1
	c.Workload.MaxContext = 200
	c.Workload.Pause = keepAlive
	return c
}

// Scenarios lists every scenario. The first, which is healthy, is the default.
var Scenarios = []Scenario{
	{
		Name:    "healthy",
		About:   "2 tensor-parallel ranks on the CPU, serving 6 clients",
		flags:   []string{"--tp", "2"},
		clients: []client{steadyClient(6, 40, 24, 56, 88)},
	},
	{
		Name:    "hot-experts",
		About:   "the router favours rank 0's experts, so rank 0 is a straggler in each allreduce",
		flags:   []string{"--tp", "2", "--ep", "--experts", "8", "--expert-skew", "5"},
		clients: []client{steadyClient(6, 40, 24, 56, 88)},
	},
	{
		Name:    "uneven-pipeline",
		About:   "8 layers are split 6 and 2, so the last stage is mostly a pipeline bubble",
		flags:   []string{"--layer-split", "6,2"},
		clients: []client{steadyClient(8, 16, 24, 40)},
	},
	{
		Name:         "skewed-rails",
		About:        "5 layers of KV take 4 rails in turn, so rail0 carries twice what each other does",
		flags:        []string{"--layers", "5", "--rails", "4"},
		prefillFlags: []string{"--layers", "5", "--rails", "4"},
		clients:      []client{steadyClient(4, 16, 40, 88)},
	},
	{
		Name:    "full-kv-cache",
		About:   "12 clients need three times the KV cache, so requests wait and are preempted",
		flags:   []string{"--tp", "2", "--kv-tokens", "256"},
		clients: []client{steadyClient(12, 44, 20)},
	},
	{
		Name:    "e2e-timeout",
		About:   "the engine goes on with abandoned requests, so another times out behind them",
		flags:   []string{"--tp", "2", "--no-cancel", "--max-running", "4", "--e2e-timeout", e2eTimeout.String()},
		clients: []client{impatientClient(), patientClient()},
	},
	{
		Name:               "keep-alive-race",
		About:              "the client reuses an idle connection just as the engine closes it",
		flags:              []string{"--keep-alive", keepAlive.String()},
		overTCP:            true,
		repeatUntilFailure: true,
		clients:            []client{poolingClient()},
	},
}

// Find returns the scenario of that name. For any other name it returns the default scenario and false.
func Find(name string) (Scenario, bool) {
	i := slices.IndexFunc(Scenarios, func(s Scenario) bool { return s.Name == name })
	return Scenarios[max(i, 0)], i >= 0
}
