package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/kernelight/kernelight/cmd/internal/serving"
)

func serveCommand() *cobra.Command {
	var flags serving.Options
	command := &cobra.Command{
		Use:   "serve",
		Short: "Run the integrated engine",
		Long: `Run a small transformer with random weights on the CPU, one process a rank, behind
an OpenAI-style API. It is ready when /health answers 200. It is there to be
profiled, and is no rival to vLLM.`,
		Example: `  kernelight serve --tp 2 --port 8000
  curl localhost:8000/v1/completions -d '{"prompt": "Hello", "max_tokens": 200, "stream": true}'
  kernelight serve --tp 2 --ep --expert-skew 4
  kernelight serve --role prefill --layer-split 3,1 --port 8001
  kernelight serve --role decode --tp 2 --prefill-url http://127.0.0.1:8001`,
		Args:    noArguments("port"),
		PreRunE: func(*cobra.Command, []string) error { return flags.Validate() },
		RunE:    work(func(ctx context.Context, _ []string) error { return serving.Run(ctx, flags) }),
	}
	set := command.Flags()
	set.SortFlags = false
	set.IntVar(&flags.TensorParallel, "tp", 1, "tensor-parallel ranks: 1, 2, 3, 4, 6 or 8")
	set.IntVar(&flags.PipelineParallel, "pp", 0, "pipeline stages (default 1); at most 8 ranks in all")
	set.IntVar(&flags.Layers, "layers", 0, "the model's layers (default 4, or one for each stage)")
	set.StringVar(&flags.LayerSplit, "layer-split", "", "each stage's layers, such as 3,1 (default: even)")
	set.IntVar(
		&flags.Experts,
		"experts",
		0,
		"make it a mixture of so many experts, two to a token (default: dense, or 8 with --ep)",
	)
	set.BoolVar(&flags.ExpertParallel, "ep", false, "place whole experts on ranks, instead of sharding each over all")
	set.Float64Var(
		&flags.ExpertSkew,
		"expert-skew",
		0,
		"the router's bias for the first expert over the last, in logits",
	)
	set.StringVar(&flags.Role, "role", "", "do only prefill or decode")
	set.StringVar(&flags.PrefillURL, "prefill-url", "", "with --role decode: the `URL` of the prefill engine")
	set.IntVar(&flags.Rails, "rails", 0, "with --role: TCP rails that carry the KV, layer by layer in turn (default 4)")
	set.StringVar(
		&flags.Sysfs,
		"sysfs",
		"",
		"with --role: keep the rails' counters in this `FOLDER`, laid out like /sys",
	)
	set.IntVar(&flags.MaxRunning, "max-running", 16, "requests that run at once")
	set.IntVar(&flags.MaxStepTokens, "max-step-tokens", 128, "tokens in a step; longer prompts are chunked")
	set.IntVar(&flags.CacheTokens, "kv-tokens", 1<<15, "tokens that the KV cache holds")
	set.BoolVar(&flags.NoPrefixCache, "no-prefix-cache", false, "never reuse another request's KV")
	set.DurationVar(
		&flags.E2ETimeout,
		"e2e-timeout",
		0,
		"fail a request that takes longer, queue included (default: never)",
	)
	set.BoolVar(&flags.KeepAbandoned, "no-cancel", false, "go on with a request whose client has left")
	set.DurationVar(&flags.KeepAlive, "keep-alive", 5*time.Second, "close a connection that is idle this long")
	set.Uint64Var(&flags.Seed, "seed", 0, "the seed of the weights")
	set.StringVar(&flags.Host, "host", "127.0.0.1", "the `ADDRESS` to listen on")
	set.Uint16Var(&flags.Port, "port", 8000, "the port to listen on; 0 picks a free one")
	set.StringVar(
		&flags.Socket,
		"socket",
		"",
		"listen on the Unix socket at this `PATH` instead (@NAME for an abstract one)",
	)
	set.Uint8Var(&flags.Rank, "follower-rank", 0, "")
	set.Lookup("follower-rank").Hidden = true
	return command
}
