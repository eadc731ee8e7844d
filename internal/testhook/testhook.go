// Package testhook lets end-to-end tests change a timeout, or skew the agent's clock, through the environment.
//
// It works only in a binary that was linked with
//
//	-ldflags="-X github.com/kernelight/kernelight/internal/testhook.enabled=true"
//
// Every other binary, including each release, ignores the variables.
package testhook

import (
	"fmt"
	"os"
	"time"
)

// enabled is set only by the linker.
var enabled string

// Duration returns the duration in the environment variable if hooks are enabled and the variable is set.
// Otherwise it returns normal. It panics on a malformed value, which is a mistake in a test.
func Duration(variable string, normal time.Duration) time.Duration {
	if enabled != "true" || os.Getenv(variable) == "" {
		return normal
	}
	value, err := time.ParseDuration(os.Getenv(variable))
	if err != nil {
		panic(fmt.Errorf("%s: %w", variable, err))
	}
	return value
}
