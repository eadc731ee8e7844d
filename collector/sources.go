package collector

import (
	"github.com/kernelight/kernelight/collector/internal/sampling"
	"github.com/kernelight/kernelight/collector/internal/sampling/enginemetrics"
	"github.com/kernelight/kernelight/collector/internal/sampling/gpu"
	"github.com/kernelight/kernelight/collector/internal/sampling/rails"
)

// counterSources lists what a capture samples beside the workers' events. A new source needs only a line here.
var counterSources = []sampling.Source{
	enginemetrics.Source{},
	rails.Source{},
	gpu.Source{},
}
