//go:build integration

package tui

import (
	"context"
	"testing"

	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/importer"
)

func TestOneKeyShowsWhoIsLateInARealTrace(t *testing.T) {
	t.Parallel()
	path := testenv.Shared(t, "traces/dlrm-8rank")
	s := browse(t, 80, 24, Options{Open: func(ctx context.Context, _ func(done, total int64)) (*trace.Reader, error) {
		return importer.Open(ctx, []string{path}, importer.Options{})
	}})
	slowestRank := s.state.Analysis.Groups()[0].SlowestRank
	s.keys("c").shows("rank "+slowestRank.String()+" arrives last of 8", "░ waits", "late ▶")
}
