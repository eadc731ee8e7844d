package idle

import (
	"github.com/kernelight/kernelight/analyze/internal/analyzer"
)

// Interval has moved to package analyzer.
type Interval = analyzer.Interval
