package load

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kernelight/kernelight/fixtures/testenv"
)

// timedChunk is so many tokens, which come after a wait.
type timedChunk struct {
	wait   time.Duration
	tokens int
}

// chunks returns count chunks, each with so many tokens and after the same wait.
func chunks(count, tokens int, wait time.Duration) []timedChunk {
	return slices.Repeat([]timedChunk{{wait, tokens}}, count)
}

// readAnswer streams an answer on a fake clock. With a running count, the text does not show a chunk's tokens.
func readAnswer(t *testing.T, answer []timedChunk, runningCount bool) (result Result) {
	synctest.Test(t, func(t *testing.T) {
		in, out := io.Pipe()
		go func() {
			defer out.Close()
			total := 0
			for i, c := range answer {
				time.Sleep(c.wait)
				total += c.tokens
				text := strings.Repeat(" word", c.tokens)
				reason, usage := "null", "null"
				if runningCount {
					text = text[:min(len(text), 4)]
					usage = fmt.Sprintf(`{"completion_tokens":%d}`, total)
				}
				if i == len(answer)-1 {
					reason = `"length"`
				}
				fmt.Fprintf(out, `data: {"choices":[{"text":%q,"finish_reason":%s}],"usage":%s}`+"\n\n",
					text, reason, usage)
			}
			fmt.Fprintf(out, `data: {"usage":{"completion_tokens":%d}}`+"\n\n", total)
		}()
		result.Due = time.Now()
		s := streamReader{result: &result}
		testenv.Must(t, s.read(in))
		s.usage.validateInto(&result, nil, 0)
	})
	return result
}

func TestTPOTDoesNotDependOnHowTokensAreChunked(t *testing.T) {
	t.Parallel()
	const ms, us = time.Millisecond, time.Microsecond
	burst := slices.Concat(chunks(1, 1, 40*ms), chunks(3, 1, 0))
	for name, c := range map[string]struct {
		answer []timedChunk
		want   time.Duration // 0 for an answer that came at once
	}{
		"a token a chunk":           {chunks(20, 1, 10*ms), 10 * ms},
		"ten tokens a chunk":        {chunks(2, 10, 100*ms), 10 * ms},
		"a large first chunk":       {slices.Concat(chunks(1, 16, 160*ms), chunks(4, 1, 10*ms)), 10 * ms},
		"one, then an interval":     {slices.Concat(chunks(1, 1, 50*ms), chunks(3, 8, 80*ms)), 10 * ms},
		"drafts as separate chunks": {slices.Repeat(burst, 5), 10 * ms},
		"drafts after a long queue": {slices.Concat(chunks(1, 1, time.Minute), slices.Repeat(burst, 5)), 10 * ms},
		"a very fast server":        {slices.Concat(chunks(1, 1, 200*ms), chunks(99, 1, 400*us)), 400 * us},
		"a tiny model":              {slices.Concat(chunks(1, 1, 2*ms), chunks(99, 1, 150*us)), 150 * us},
		"all but the first buffered": {
			slices.Concat(chunks(1, 1, 50*ms), chunks(1, 1, 190*ms), chunks(18, 1, 0)), 10 * ms,
		},
		"a flush":                 {slices.Concat(chunks(1, 1, 400*ms), chunks(19, 1, 20*us)), 0},
		"a slow flush":            {slices.Concat(chunks(1, 1, 400*ms), chunks(199, 1, 200*us)), 0},
		"a paced flush":           {slices.Concat(chunks(1, 1, 1300*ms), chunks(127, 1, 500*us)), 0},
		"a flush of large chunks": {slices.Concat(chunks(1, 5, 400*ms), chunks(3, 5, 200*us)), 0},
		"a flush with a stall": {
			slices.Concat(chunks(1, 1, 400*ms), chunks(9, 1, 20*us), chunks(1, 1, 8*ms), chunks(9, 1, 20*us)), 0,
		},
		"one chunk, and a late end": {slices.Concat(chunks(1, 20, 400*ms), chunks(1, 0, 100*ms)), 0},
	} {
		for _, runningCount := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", running count ", runningCount), func(t *testing.T) {
				result := readAnswer(t, c.answer, runningCount)
				if got, _ := result.timePerToken(); got != c.want {
					t.Errorf("got %v a token, want %v", got, c.want)
				}
				if got, want := cameAtOnce(&result), c.want == 0; got != want {
					t.Errorf("came at once: got %v, want %v", got, want)
				}
			})
		}
	}
}
