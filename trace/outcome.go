package trace

import "strings"

// IsFailure reports whether the outcome attribute of a request means that it failed.
// A request that its own client cancelled has not failed.
func IsFailure(outcome string) bool {
	return strings.HasSuffix(outcome, "failed") || outcome == "timeout"
}
