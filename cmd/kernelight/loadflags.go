package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kernelight/kernelight/cmd/internal/bench"
	"github.com/kernelight/kernelight/engine/load"
)

// loadFlags say what bench sends.
type loadFlags struct {
	bench.Job
	workload, api           string
	concurrency             []int
	rates                   []float64
	inputTokens, maxContext int
	mix                     []load.Length
}

func (f *loadFlags) add(command *cobra.Command) {
	set, w := command.Flags(), &f.Workload
	set.StringVar(
		&f.workload,
		"workload",
		"fixed",
		"fixed lengths, the cold mix, or agent conversations: fixed, cold or agent",
	)
	set.Var(
		tokensFlag(&f.inputTokens, ""),
		"input-tokens",
		"a prompt's size (default 512; for agent, the first turn's: 20K)",
	)
	set.Var(tokensFlag(&w.OutputTokens, ""), "output-tokens", "an answer's size (default 128; for cold and agent, 300)")
	mix := &parsedFlag{kind: "TOKENS:WEIGHT,...", parse: f.parseMix}
	_ = mix.Set("4K:6,32K:3,135K:1") // it is valid
	set.Var(mix, "mix", "for cold: the prompts' sizes and weights")
	set.Var(tokensFlag(&w.TurnTokens, "2K"), "turn-tokens", "for agent: what each later turn adds")
	set.DurationVar(&w.Pause, "pause", 2*time.Second, "for agent: the wait between turns")
	set.Var(tokensFlag(&f.maxContext, "100K"), "max-context", "for agent: the size at which a conversation ends")
	set.StringVar(
		&f.PromptsPath,
		"prompts",
		"",
		"send the prompts in this JSON Lines `FILE` instead, or - for standard input",
	)
	set.BoolVar(&w.ColdPrompts, "cold", false, "with --prompts: put a unique prefix before each")

	set.IntSliceVarP(
		&f.concurrency,
		"concurrency",
		"c",
		nil,
		"closed loop: a level for each number of clients (default 1)",
	)
	set.Float64SliceVar(&f.rates, "rate", nil, "open loop: a level for each number of arrivals a second")
	set.IntVarP(
		&f.Requests,
		"requests",
		"n",
		0,
		"start so many requests in each level (default, with --prompts: one for each)",
	)
	set.DurationVarP(
		&f.Duration,
		"duration",
		"d",
		0,
		"start requests for so long in each level (default 30s, without --requests)",
	)
	set.Var(durationFlag(&f.Timeout, 10*time.Minute), "timeout", "give a request up after this long")
	set.DurationVar(
		&f.DrainTimeout,
		"drain-timeout",
		30*time.Second,
		"wait this long for the server to be idle before a level",
	)

	set.StringVar(&f.Model, "model", "", "the model's `NAME` (default: the first that the server lists)")
	set.StringVar(&f.api, "api", "chat", "chat or completions")
	set.Var(&parsedFlag{kind: "JSON", parse: func(text string) error {
		if json.Unmarshal([]byte(text), &f.ExtraBody) != nil {
			return errors.New(`give a JSON object, such as {"temperature": 0}`)
		}
		return nil
	}}, "extra-body", "add these fields to each request; null removes one of ours")
	addMetricsURLFlag(
		command,
		&f.MetricsURLs,
		"read the engines' metrics at this URL, and not at the server's own /metrics",
	)
	completeWith(command, "workload", "fixed", "cold", "agent")
	completeWith(command, "api", "chat", "completions")
	command.MarkFlagsMutuallyExclusive("concurrency", "rate")
	command.MarkFlagsMutuallyExclusive("workload", "prompts")
}

func parseTokens(text string) (int, error) {
	digits, thousands := strings.CutSuffix(strings.ToUpper(strings.TrimSpace(text)), "K")
	count, err := strconv.ParseInt(digits, 10, 32)
	if err != nil || count < 1 {
		return 0, errors.New("give a number of tokens, such as 300 or 4K")
	}
	if thousands {
		count *= 1000
	}
	return int(count), nil
}

func tokensFlag(tokens *int, initial string) *parsedFlag {
	*tokens, _ = parseTokens(initial) // "" leaves it to the workload
	return &parsedFlag{kind: "TOKENS", text: initial, parse: func(text string) (err error) {
		*tokens, err = parseTokens(text)
		return err
	}}
}

func (f *loadFlags) parseMix(text string) error {
	f.mix = nil
	for part := range strings.SplitSeq(text, ",") {
		size, weightText, _ := strings.Cut(part, ":")
		tokens, err := parseTokens(size)
		weight, weightErr := strconv.Atoi(cmp.Or(strings.TrimSpace(weightText), "1"))
		if err != nil || weightErr != nil {
			return errors.New("give sizes with their weights, such as 4K:6,32K:3,135K:1")
		}
		f.mix = append(f.mix, load.Length{Tokens: tokens, Weight: weight})
	}
	return nil
}

func (f *loadFlags) resolve(given func(flag string) bool, url string) error {
	if err := f.resolveWorkload(given); err != nil {
		return err
	}
	f.Completions = f.api == "completions"
	if !given("api") {
		route, _, _ := strings.Cut(url, "?")
		route = strings.TrimRight(route, "/")
		f.Completions = strings.HasSuffix(route, "/completions") && !strings.HasSuffix(route, "/chat/completions")
	} else if !f.Completions && f.api != "chat" {
		return errors.New("--api: choose chat or completions")
	}
	if given("requests") && f.Requests < 1 || given("duration") && f.Duration <= 0 {
		return errors.New("--requests and --duration must be above 0")
	}
	f.URL = url
	for _, f.APIKeyVariable = range []string{"KERNELIGHT_API_KEY", "OPENAI_API_KEY"} {
		f.APIKey = strings.TrimSpace(os.Getenv(f.APIKeyVariable))
		if f.APIKey != "" {
			break
		}
	}
	if f.concurrency == nil && f.rates == nil {
		f.concurrency = []int{1}
	}
	for _, clients := range f.concurrency {
		f.Levels = append(f.Levels, load.Level{Concurrency: clients})
	}
	for _, rate := range f.rates {
		f.Levels = append(f.Levels, load.Level{Rate: rate})
	}
	checked := f.Options
	if f.Requests == 0 && f.Duration == 0 {
		checked.Duration = 30 * time.Second
		if f.PromptsPath == "" {
			f.Duration = checked.Duration
		}
	}
	return checked.Validate()
}

func (f *loadFlags) resolveWorkload(given func(flag string) bool) error {
	w := &f.Workload
	if given("prompts") {
		f.workload = "prompts"
		if f.PromptsPath == "" {
			return errors.New("--prompts: the name is empty")
		}
	} else if given("mix") && !given("workload") {
		f.workload = "cold"
	}
	var own []string // a flag of another workload would be ignored in silence
	switch f.workload {
	case "fixed":
		own, w.Lengths, w.OutputTokens = []string{
			"input-tokens",
		}, []load.Length{
			{Tokens: cmp.Or(f.inputTokens, 512), Weight: 1},
		}, cmp.Or(
			w.OutputTokens,
			128,
		)
	case "cold":
		own, w.Lengths, w.OutputTokens = []string{"mix"}, f.mix, cmp.Or(w.OutputTokens, 300)
	case "agent":
		own, w.MaxContext = []string{"input-tokens", "turn-tokens", "pause", "max-context"}, f.maxContext
		w.Lengths, w.OutputTokens = []load.Length{
			{Tokens: cmp.Or(f.inputTokens, 20_000), Weight: 1},
		}, cmp.Or(
			w.OutputTokens,
			300,
		)
	case "prompts":
		if f.PromptsPath == "" {
			return errors.New("name the file with --prompts, and leave out --workload")
		}
		own, w.Lengths, w.OutputTokens = []string{
			"cold",
		}, f.mix, cmp.Or(
			w.OutputTokens,
			128,
		) // the prompts, once read, take the lengths' place
	default:
		return errors.New("--workload: choose fixed, cold or agent")
	}
	for _, flag := range []string{"input-tokens", "mix", "turn-tokens", "pause", "max-context", "cold"} {
		if given(flag) && !slices.Contains(own, flag) {
			return fmt.Errorf("--%s does not apply to the workload %q", flag, f.workload)
		}
	}
	return nil
}
