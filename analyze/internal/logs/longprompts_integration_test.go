//go:build integration

package logs_test

import (
	"strings"
	"testing"
)

// This test masks several megabytes of prompts, which would take minutes under the race detector.
func TestAPromptIsFollowedAcrossBlocks(t *testing.T) {
	t.Parallel()
	const copies = 70_000
	for name, record := range map[string]string{
		"one line":     "prompt: '" + strings.Repeat(privateText+" ", copies) + "'",
		"many lines":   "prompt: " + strings.Repeat(privateText+"\n", copies),
		"many strings": `body={"a": [` + strings.Repeat(`["`+privateText+`"], `, copies) + "1]}",
	} {
		d := diagnoseLog(t, appInfo+record+"\n"+appError+"KeyError: 'tiny'\n")
		if d.Status != "unexplained" {
			t.Errorf("%s: got the status %s, want unexplained", name, d.Status)
		}
		if text := diagnosisText(t, d); holdsPrompt(text) {
			t.Errorf("%s: got a prompt in\n%s", name, text)
		}
	}
}
