package demo

import (
	"slices"
	"time"

	"github.com/kernelight/kernelight/engine/load"
)

// Scenario is an incident, made of nothing but a layout, a load and limits. No
// more than two ranks are ever busy, so that it holds on two cores.
type Scenario struct {
	Name, About string

	flags        []string // of the engine that takes the requests
	prefillFlags []string // of a prefill engine behind it, if there is one
	overTCP      bool     // otherwise it needs no port
	clients      []client
	// again repeats the load until some request fails, for a fault that is a matter of chance.
	again bool
}

// client is one load. The last one's report is shown.
type client struct {
	name  string
	delay time.Duration
	load.Options
}

func steady(clients, outputTokens int, promptTokens ...int) client {
	c := client{name: "client", Options: load.Options{Completions: true, Levels: []load.Level{{Concurrency: clients}}}}
	c.Workload.OutputTokens = outputTokens
	for _, tokens := range promptTokens {
		c.Workload.Lengths = append(c.Workload.Lengths, load.Length{Tokens: tokens, Weight: 1})
	}
	return c
}

func (c client) with(change func(*client)) client {
	change(&c)
	return c
}

const (
	e2eTimeout = 2 * time.Second
	keepAlive  = 10 * time.Millisecond
)

// Scenarios lists them all, the healthy one first.
var Scenarios = []Scenario{
	{
		Name: "healthy", About: "2 tensor-parallel ranks on the CPU, serving 6 clients",
		flags: []string{"--tp", "2"}, clients: []client{steady(6, 40, 24, 56, 88)},
	},
	{
		Name:  "hot-experts",
		About: "the router favours rank 0's experts, so rank 1 waits for it in the allreduce",
		flags: []string{
			"--tp",
			"2",
			"--ep",
			"--experts",
			"8",
			"--expert-skew",
			"5",
		},
		clients: []client{steady(6, 40, 24, 56, 88)},
	},
	{
		Name: "uneven-pipeline", About: "8 layers are split 6 and 2, so the last stage mostly waits to receive",
		flags: []string{"--layer-split", "6,2"}, clients: []client{steady(8, 16, 24, 40)},
	},
	{
		Name:  "skewed-rails",
		About: "5 layers of KV take 4 rails in turn, so rail0 carries twice what each other does",
		flags: []string{
			"--layers",
			"5",
			"--rails",
			"4",
		},
		prefillFlags: []string{"--layers", "5", "--rails", "4"},
		clients:      []client{steady(4, 16, 40, 88)},
	},
	{
		Name: "full-kv-cache", About: "12 clients need three times the KV cache, so requests wait and are preempted",
		flags: []string{"--tp", "2", "--kv-tokens", "256"}, clients: []client{steady(12, 44, 20)},
	},
	{
		Name: "e2e-timeout", About: "the engine goes on with abandoned requests, so another times out behind them",
		flags: []string{"--tp", "2", "--no-cancel", "--max-running", "4", "--e2e-timeout", e2eTimeout.String()},
		clients: []client{
			steady(
				4,
				2000,
				24,
			).with(
				func(c *client) { c.name, c.Timeout, c.Duration = "impatient-client", 100*time.Millisecond, e2eTimeout },
			),
			steady(1, 300, 24).with(func(c *client) { c.delay, c.Requests = e2eTimeout/4, 1 }),
		},
	},
	{
		Name: "keep-alive-race", About: "the client reuses an idle connection just as the engine closes it",
		flags: []string{"--keep-alive", keepAlive.String()}, overTCP: true, again: true,
		clients: []client{steady(1, 1, 16).with(func(c *client) {
			c.IdleTimeout, c.Workload.TurnTokens, c.Workload.MaxContext, c.Workload.Pause = 90*time.Second, 1, 200, keepAlive
		})},
	},
}

// Find returns the scenario of that name.
func Find(name string) (Scenario, bool) {
	i := slices.IndexFunc(Scenarios, func(s Scenario) bool { return s.Name == name })
	return Scenarios[max(i, 0)], i >= 0
}
