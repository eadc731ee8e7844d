package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kernelight/kernelight/cmd/internal/bench"
	"github.com/kernelight/kernelight/engine/load"
)

// These defaults are also stated in the flags' help.
const (
	defaultLevelDuration = 30 * time.Second
	defaultMix           = "4K:6,32K:3,135K:1"
	// The short sizes suit the fixed workload and the user's prompts. The long ones suit the cold and agent workloads.
	shortPromptTokens, shortAnswerTokens = 512, 128
	longPromptTokens, longAnswerTokens   = 20_000, 300
)

// loadFlags holds the flags that say what bench sends.
type loadFlags struct {
	bench.Command
	workload, api           string
	concurrency             []int
	rates                   []float64
	inputTokens, maxContext int
	mix                     []load.Length
}

// add adds the flags of the workload, the levels and the server.
func (f *loadFlags) add(command *cobra.Command) {
	f.addWorkloadFlags(command)
	f.addLevelFlags(command)
	f.addServerFlags(command)
}

// addWorkloadFlags adds the flags that say what the requests are.
func (f *loadFlags) addWorkloadFlags(command *cobra.Command) {
	set := command.Flags()
	set.StringVar(&f.workload, "workload", "fixed",
		"Send `WORKLOAD`: fixed (one prompt size), cold (a mix of sizes) or agent (conversations)")
	set.Var(tokensFlag(&f.inputTokens, ""), "input-tokens",
		"Size of each prompt (default 512; for agent, the size of the first turn, default 20K)")
	set.Var(tokensFlag(&f.Workload.OutputTokens, ""), "output-tokens",
		"Size of each answer (default 128; for cold and agent, 300)")
	mix := &parsedFlag{kind: "TOKENS:WEIGHT,...", parse: f.parseMix}
	_ = mix.Set(defaultMix) // The default is valid.
	set.Var(mix, "mix", "For cold: the prompt sizes and their weights")
	set.Var(tokensFlag(&f.Workload.TurnTokens, "2K"), "turn-tokens", "For agent: how many tokens each later turn adds")
	set.DurationVar(&f.Workload.Pause, "pause", 2*time.Second, "For agent: the wait between turns")
	set.Var(tokensFlag(&f.maxContext, "100K"), "max-context", "For agent: the size at which a conversation ends")
	set.StringVar(&f.PromptsPath, "prompts", "", "Send the prompts in `FILE` (JSON Lines; - for standard input)")
	addEncodingFlag(command, &f.PromptsEncoding)
	set.BoolVar(&f.Workload.ColdPrompts, "cold", false,
		"With --prompts: put a unique prefix before each, so that none hits the prefix cache")
}

// addLevelFlags adds the flags that say how heavy each level of load is, and how long it lasts.
func (f *loadFlags) addLevelFlags(command *cobra.Command) {
	set := command.Flags()
	set.IntSliceVarP(&f.concurrency, "concurrency", "c", nil,
		"Closed loop: run a level with each of these numbers of clients (default 1)")
	set.Float64SliceVar(&f.rates, "rate", nil, "Open loop: run a level at each of these arrival rates, per second")
	set.IntVarP(&f.Requests, "requests", "n", 0,
		"Start this many requests in each level (default with --prompts: one for each prompt)")
	set.DurationVarP(&f.Duration, "duration", "d", 0,
		"Start requests for this long in each level (default 30s, without --requests or --prompts)")
	set.Var(durationFlag(&f.Timeout, 10*time.Minute), "timeout", "Count a request as failed after this long")
	set.DurationVar(&f.DrainTimeout, "drain-timeout", 30*time.Second,
		"Wait up to this long for the server to be idle before each level")
}

// addServerFlags adds the flags that say how to talk to the server.
func (f *loadFlags) addServerFlags(command *cobra.Command) {
	set := command.Flags()
	set.StringVar(&f.Model, "model", "", "Ask for the model `NAME` (default: the first that the server lists)")
	set.StringVar(&f.api, "api", "chat", "Which `API` to call: chat or completions")
	set.Var(&parsedFlag{kind: "JSON", parse: func(text string) error {
		if json.Unmarshal([]byte(text), &f.ExtraBody) != nil {
			return errors.New(`give a JSON object, such as {"temperature": 0}`)
		}
		return nil
	}}, "extra-body", "Add these fields to each request, such as temperature; null removes a field")
	addMetricsURLFlag(command, &f.MetricsURLs,
		"Read engines' metrics at this URL, instead of the server's /metrics")
	completeWith(command, "workload", "fixed", "cold", "agent")
	completeWith(command, "api", "chat", "completions")
	command.MarkFlagsMutuallyExclusive("concurrency", "rate")
	command.MarkFlagsMutuallyExclusive("workload", "prompts")
}

// parseTokens reads a positive number of tokens, in which K stands for 1,000.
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

// tokensFlag returns a flag that stores a number of tokens, with initial as its default.
func tokensFlag(tokens *int, initial string) *parsedFlag {
	*tokens, _ = parseTokens(initial) // With "" the size stays 0, and the workload chooses it.
	return &parsedFlag{kind: "TOKENS", text: initial, parse: func(text string) (err error) {
		*tokens, err = parseTokens(text)
		return err
	}}
}

// parseMix reads the value of --mix. A size with no weight has the weight 1.
func (f *loadFlags) parseMix(text string) error {
	f.mix = nil
	for item := range strings.SplitSeq(text, ",") {
		size, weightText, _ := strings.Cut(item, ":")
		tokens, err := parseTokens(size)
		weight, weightErr := strconv.Atoi(cmp.Or(strings.TrimSpace(weightText), "1"))
		if err != nil || weightErr != nil {
			return errors.New("give sizes with their weights, such as 4K:6,32K:3,135K:1")
		}
		f.mix = append(f.mix, load.Length{Tokens: tokens, Weight: weight})
	}
	return nil
}

// resolve completes the load's options from the flags, the URL and the environment, and validates them.
// given reports whether the user passed a flag.
func (f *loadFlags) resolve(given func(flag string) bool, url string) error {
	if err := f.resolveWorkload(given); err != nil {
		return err
	}
	switch {
	case !given("api"):
		f.Completions = isCompletionsURL(url)
	case f.api == "completions":
		f.Completions = true
	case f.api != "chat":
		return errors.New("--api: choose chat or completions")
	}
	if given("requests") && f.Requests < 1 || given("duration") && f.Duration <= 0 {
		return errors.New("--requests and --duration must be above 0")
	}
	f.URL = url
	f.APIKey, f.APIKeyVariable = apiKeyFromEnvironment(url)
	if f.concurrency == nil && f.rates == nil {
		f.concurrency = []int{1}
	}
	for _, clients := range f.concurrency {
		f.Levels = append(f.Levels, load.Level{Concurrency: clients})
	}
	for _, rate := range f.rates {
		f.Levels = append(f.Levels, load.Level{Rate: rate})
	}
	if f.Requests != 0 || f.Duration != 0 {
		return f.Validate()
	}
	if f.PromptsPath == "" {
		f.Duration = defaultLevelDuration
	}
	// With --prompts, their number will end each level, but they have not been read yet.
	withDuration := f.Options
	withDuration.Duration = defaultLevelDuration
	return withDuration.Validate()
}

// isCompletionsURL reports whether a URL names the completions route, and not the chat one.
func isCompletionsURL(url string) bool {
	route, _, _ := strings.Cut(url, "?")
	route = strings.TrimRight(route, "/")
	return strings.HasSuffix(route, "/completions") && !strings.HasSuffix(route, "/chat/completions")
}

// resolveWorkload sets the sizes of the chosen workload. It refuses a flag that belongs
// to another workload, which would otherwise be ignored without a word.
func (f *loadFlags) resolveWorkload(given func(flag string) bool) error {
	if given("prompts") {
		f.workload = "prompts"
		if f.PromptsPath == "" {
			return errors.New("--prompts: the name is empty")
		}
	} else if given("mix") && !given("workload") {
		f.workload = "cold"
	}
	workload := &f.Workload
	var allowed []string
	switch f.workload {
	case "fixed":
		allowed = []string{"input-tokens"}
		workload.Lengths = []load.Length{{Tokens: cmp.Or(f.inputTokens, shortPromptTokens), Weight: 1}}
		workload.OutputTokens = cmp.Or(workload.OutputTokens, shortAnswerTokens)
	case "cold":
		allowed = []string{"mix"}
		workload.Lengths = f.mix
		workload.OutputTokens = cmp.Or(workload.OutputTokens, longAnswerTokens)
	case "agent":
		allowed = []string{"input-tokens", "turn-tokens", "pause", "max-context"}
		workload.MaxContext = f.maxContext
		workload.Lengths = []load.Length{{Tokens: cmp.Or(f.inputTokens, longPromptTokens), Weight: 1}}
		workload.OutputTokens = cmp.Or(workload.OutputTokens, longAnswerTokens)
	case "prompts":
		if f.PromptsPath == "" {
			return errors.New("name the file with --prompts, and leave out --workload")
		}
		allowed = []string{"cold", "encoding"}
		workload.Lengths = f.mix // These only pass validation. The prompts replace them once they have been read.
		workload.OutputTokens = cmp.Or(workload.OutputTokens, shortAnswerTokens)
	default:
		return errors.New("--workload: choose fixed, cold or agent")
	}
	for _, flag := range []string{"input-tokens", "mix", "turn-tokens", "pause", "max-context", "cold", "encoding"} {
		if given(flag) && !slices.Contains(allowed, flag) {
			return fmt.Errorf("--%s does not apply to the workload %q", flag, f.workload)
		}
	}
	return nil
}
