package engine

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/kernelight/kernelight/engine/internal/model"
	"github.com/kernelight/kernelight/engine/internal/scheduler"
)

const (
	maxRanks       = 8
	maxLayers      = 64
	maxExperts     = 32
	maxRails       = 16
	maxCacheTokens = 1 << 20
)

// Config describes an engine. Every rank gets the same. Beyond TensorParallel,
// a zero field takes its default; docs/engine.md has them under their flags.
type Config struct {
	TensorParallel int
	Seed           uint64 // of the weights

	Layers           int
	PipelineParallel int
	LayerSplit       string // each stage's layers, such as "3,1"
	Experts          int
	ExpertSkew       float64
	ExpertParallel   bool // whole experts on each rank, instead of a slice of all

	Role       string // "prefill", "decode" or "" for both
	PrefillURL string // for decode
	Rails      int
	RailHost   string // the address that a prefill engine's rails listen on
	Sysfs      string // a folder for the rails' counters

	MaxRunning, MaxStepTokens, CacheTokens int
	NoPrefixCache                          bool
	E2ETimeout, KeepAlive                  time.Duration
	KeepAbandoned                          bool
}

// Validate says what is wrong with the configuration, if anything.
func (c Config) Validate() error {
	_, err := c.settings()
	return err
}

func (c Config) rails() int { return cmp.Or(c.Rails, 4) }

func (c Config) settings() (settings model.Settings, err error) {
	if tp := c.TensorParallel; tp < 1 || tp > maxRanks || model.Heads%tp != 0 {
		return settings, fmt.Errorf(
			"the tensor-parallel size must divide the model's %d heads and be at most %d, which %d does not",
			model.Heads,
			maxRanks,
			tp,
		)
	}
	for _, limit := range []struct {
		what               string
		value, least, most int
	}{
		{"pipeline stages", c.PipelineParallel, 1, maxRanks}, {"layers", c.Layers, 1, maxLayers}, {"experts", c.Experts, model.ExpertsPerToken, maxExperts},
		{"rails", c.Rails, 1, maxRails}, {"running requests", c.MaxRunning, 1, 1024}, {"tokens in a step", c.MaxStepTokens, 1, model.MaxContext},
		{"tokens in the KV cache", c.CacheTokens, model.BlockSize, maxCacheTokens},
	} {
		if limit.value != 0 && (limit.value < limit.least || limit.value > limit.most) {
			return settings, fmt.Errorf(
				"the number of %s must be from %d to %d, not %d",
				limit.what,
				limit.least,
				limit.most,
				limit.value,
			)
		}
	}
	settings = model.Settings{
		Shape:        model.Shape{Seed: c.Seed, Experts: c.Experts, ExpertSkew: c.ExpertSkew},
		WholeExperts: c.ExpertParallel, CacheBlocks: cmp.Or(c.CacheTokens, 1<<15) / model.BlockSize,
	}
	if c.Experts == 0 && (c.ExpertParallel || c.ExpertSkew != 0) {
		settings.Experts = 8
	}
	settings.Tensor = int32(c.TensorParallel)
	settings.Split, settings.Layers, err = c.split()
	if err != nil {
		return settings, err
	}
	switch {
	case settings.Ranks() > maxRanks:
		return settings, fmt.Errorf(
			"%d stages of %d ranks are more than the limit of %d",
			len(settings.Split),
			c.TensorParallel,
			maxRanks,
		)
	case c.ExpertParallel && settings.Experts < c.TensorParallel:
		return settings, fmt.Errorf("%d experts cannot be placed on %d ranks", settings.Experts, c.TensorParallel)
	case !(c.ExpertSkew >= 0 && c.ExpertSkew <= 100):
		return settings, errors.New("the experts' skew must be from 0 to 100")
	case c.E2ETimeout < 0 || c.KeepAlive < 0:
		return settings, errors.New("a timeout cannot be negative")
	}
	return settings, c.checkRole()
}

// split gives any layers that are left over to the first stages, since the last has the output head.
func (c Config) split() (split []int32, layers int, err error) {
	if c.LayerSplit == "" {
		stages := cmp.Or(c.PipelineParallel, 1)
		layers = cmp.Or(c.Layers, max(4, stages))
		if layers < stages {
			return nil, 0, fmt.Errorf("%d layer(s) cannot fill %d stages", layers, stages)
		}
		for stage := range stages {
			split = append(split, int32((layers+stages-1-stage)/stages))
		}
		return split, layers, nil
	}
	for part := range strings.SplitSeq(c.LayerSplit, ",") {
		some, err := strconv.Atoi(strings.TrimSpace(part))
		if err != nil || some < 1 || some > maxLayers-layers {
			return nil, 0, fmt.Errorf(
				"the layer split must give each stage's layers, as in 3,1, and at most %d in all",
				maxLayers,
			)
		}
		split, layers = append(split, int32(some)), layers+some
	}
	if cmp.Or(c.PipelineParallel, len(split)) != len(split) || cmp.Or(c.Layers, layers) != layers {
		return nil, 0, fmt.Errorf(
			"the layer split has %d layers in %d stages, which the other settings contradict",
			layers,
			len(split),
		)
	}
	return split, layers, nil
}

func (c Config) checkRole() error {
	switch {
	case c.Role != "" && c.Role != "prefill" && c.Role != "decode":
		return errors.New("the role must be prefill or decode")
	case (c.Role == "decode") != (c.PrefillURL != ""):
		return errors.New("a decode engine, and no other, needs the prefill engine's URL")
	case c.Role == "" && (c.Rails != 0 || c.Sysfs != ""):
		return errors.New("only a prefill or a decode engine has rails")
	case c.Role == "decode" && c.prefillHost() == "":
		return errors.New("the prefill engine's URL must look like http://127.0.0.1:8001")
	}
	return nil
}

func (c Config) prefillHost() string {
	if parsed, err := url.Parse(c.PrefillURL); err == nil && parsed.Scheme == "http" {
		return parsed.Hostname()
	}
	return ""
}

func (c Config) limits(settings model.Settings) scheduler.Limits {
	return scheduler.Limits{
		Running: cmp.Or(c.MaxRunning, 16), StepTokens: cmp.Or(c.MaxStepTokens, 128), CacheBlocks: settings.CacheBlocks,
		Stages: len(settings.Split), NoPrefixReuse: c.NoPrefixCache, KeepAbandoned: c.KeepAbandoned,
	}
}
