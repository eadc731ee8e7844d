package logs_test

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/kernelight/kernelight/analyze/internal/logs"
	"github.com/kernelight/kernelight/analyze/internal/logs/rules"
	"github.com/kernelight/kernelight/fixtures/logtext"
	"github.com/kernelight/kernelight/fixtures/testenv"
)

func FuzzLogs(f *testing.F) {
	ruleSet, err := rules.Load()
	testenv.Must(f, err)
	healthy := logtext.NewHealthy(1, time.Date(2026, 3, 2, 9, 0, 0, 0, time.UTC))
	for _, rule := range ruleSet.Rules {
		f.Add(healthy.Append(nil, 3), []byte(strings.Join(rule.Examples[:min(len(rule.Examples), 3)], "\n")))
	}
	f.Fuzz(func(t *testing.T, client, server []byte) {
		diagnoser, err := logs.NewDiagnoser(t.Context())
		testenv.Must(t, err)
		// Reading fails for bytes that are not text, which leaves the other log to diagnose.
		_ = diagnoser.Read(t.Context(), "client", bytes.NewReader(client))
		_ = diagnoser.Read(t.Context(), "server", bytes.NewReader(server))
		if text := diagnosisText(t, diagnoser.Diagnose()); canControlTerminal(text) {
			t.Errorf("got %q, want no control character", text)
		}
	})
}
