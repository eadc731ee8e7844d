package collector

import (
	"context"
	"time"

	"github.com/kernelight/kernelight/collector/internal/enginehttp"
	"github.com/kernelight/kernelight/collector/internal/profiler"
)

// Engine says where a vLLM or SGLang server is, so that it can be recorded through its built-in profiler.
type Engine struct {
	URL    string `json:"url"`
	APIKey string `json:"api_key,omitempty"`
	// AdminKey is SGLang's --admin-api-key. If it is empty, APIKey is sent instead.
	AdminKey string `json:"admin_key,omitempty"`
	// ProfileDirectory is the directory where the engine writes profiles, as this machine sees it.
	// It is needed only when it cannot be found from the engine's process.
	ProfileDirectory string `json:"profile_folder,omitempty"`
	// MaxSteps and MaxTime end the profile before the capture's own time is up.
	// Zero means the default, and a negative value means no limit.
	MaxSteps int           `json:"max_steps,omitempty"`
	MaxTime  time.Duration `json:"max_time_ns,omitempty"`
}

// These are the defaults of Engine.MaxSteps and Engine.MaxTime.
const (
	DefaultProfileSteps = profiler.DefaultMaxSteps
	// DefaultProfileStepsWithStacks applies to a vLLM that records Python stacks.
	DefaultProfileStepsWithStacks = profiler.DefaultMaxStepsWithStacks
	DefaultProfileTime            = profiler.DefaultMaxTime
)

// TimeLimit returns how long a profile may last, or 0 if there is no limit.
func (e Engine) TimeLimit() time.Duration { return profiler.Options(e).TimeLimit() }

// IsOnLoopback reports whether the URL names a loopback address, and so a different engine on each machine.
func (e Engine) IsOnLoopback() bool {
	base, err := enginehttp.ParseURL(e.URL)
	return err == nil && enginehttp.IsLoopback(base.Hostname())
}

// StopProfile ends a profile that a capture on this machine began, and waits for its export. It does nothing if
// that profile has been stopped already. It serves when the agent that began the profile has been lost.
func (e Engine) StopProfile(ctx context.Context) error {
	return profiler.Stop(ctx, profiler.Options(e))
}
