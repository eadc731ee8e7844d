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

const stepTime = 10 * time.Millisecond

// pacedEvents yields one element in each step, on the test's fake clock.
type pacedEvents []string

func (p *pacedEvents) Read(into []byte) (int, error) {
	if len(*p) == 0 {
		return 0, io.EOF
	}
	time.Sleep(stepTime)
	count := copy(into, (*p)[0])
	*p = (*p)[1:]
	return count, nil
}

func TestTokensWithoutTextAreTimed(t *testing.T) {
	const (
		role    = `data: {"choices":[{"delta":{"role":"assistant","content":""}}]}` + "\n\n"
		text    = `data: {"choices":[{"delta":{"content":"a"},"finish_reason":null}]}` + "\n\n"
		empty   = `data: {"choices":[{"delta":{"content":""},"finish_reason":null}]}` + "\n\n"
		noDelta = `data: {"choices":[{"delta":{},"finish_reason":null}]}` + "\n\n"
		finish  = `data: {"choices":[{"delta":{"content":""},"finish_reason":"length"}]}` + "\n\n"
		usage   = `data: {"choices":[{"delta":{}}],"usage":{"completion_tokens":128}}` + "\n\ndata: [DONE]\n\n"
		nothing = ":\n\n"
	)
	repeat := func(event string, count int) []string { return slices.Repeat([]string{event}, count) }
	for name, c := range map[string]struct {
		steps     []string
		firstStep time.Duration
	}{
		"the last 96 are empty":         {slices.Concat(repeat(text, 32), repeat(empty, 95), []string{finish}), 1},
		"the last 96 have no content":   {slices.Concat(repeat(text, 32), repeat(noDelta, 95), []string{finish}), 1},
		"the last 96 are not sent":      {slices.Concat(repeat(text, 32), repeat(nothing, 95), []string{finish}), 1},
		"only the first has text":       {slices.Concat(repeat(text, 1), repeat(empty, 126), []string{finish}), 1},
		"the first 96 are empty":        {slices.Concat(repeat(empty, 96), repeat(text, 31), []string{text + finish}), 97},
		"empty chunks keep it alive":    {slices.Concat(repeat(empty, 50), repeat(text, 127), []string{text + finish}), 51},
		"the role comes before a queue": {slices.Concat([]string{role}, repeat(nothing, 9), repeat(text, 127), []string{text + finish}), 11},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				result := Result{Due: time.Now()}
				events := pacedEvents(append(c.steps, usage))
				s := streamReader{result: &result}
				testenv.Must(t, s.read(&events))
				s.usage.validateInto(&result, nil, 128)
				if got, timed := result.timePerToken(); !timed || got != stepTime {
					t.Errorf("got %v a token, want %v", got, stepTime)
				}
				if want := c.firstStep * stepTime; result.FirstToken != want {
					t.Errorf("the first token came after %v, want %v", result.FirstToken, want)
				}
				if cameAtOnce(&result) {
					t.Error("it was taken for an unstreamed answer")
				}
			})
		})
	}
}

func TestChunksThatDifferOnlyInTextAndUsageAreBothRead(t *testing.T) {
	const chunk = `data: {"id":"a","choices":[{"text":%q,"finish_reason":null}],"usage":{"completion_tokens":%d}}` + "\n\n"
	var body string
	for i, text := range []string{"one", " two", ` "three"`, " four", " five"} {
		body += fmt.Sprintf(chunk, text, 10*(i+1))
	}
	result := Result{Due: time.Now()}
	s := streamReader{result: &result, maxText: 100}
	testenv.Must(t, s.read(strings.NewReader(body)))
	if want := `one two "three" four five`; result.text != want {
		t.Errorf("text = %q, want %q", result.text, want)
	}
	if got := s.usage.output.value; got != 50 {
		t.Errorf("completion_tokens = %v, want 50", got)
	}
	if s.template.into == nil {
		t.Error("there is no template, so each chunk is parsed in full")
	}
}
