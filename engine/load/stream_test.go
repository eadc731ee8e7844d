package load

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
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
	t.Parallel()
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
	steps := slices.Concat[[]string]
	last := repeat(text+finish, 1)
	for name, c := range map[string]struct {
		steps     []string
		firstStep time.Duration
	}{
		"the last 96 are empty":       {steps(repeat(text, 32), repeat(empty, 95), repeat(finish, 1)), 1},
		"the last 96 have no content": {steps(repeat(text, 32), repeat(noDelta, 95), repeat(finish, 1)), 1},
		"the last 96 are not sent":    {steps(repeat(text, 32), repeat(nothing, 95), repeat(finish, 1)), 1},
		"only the first has text":     {steps(repeat(text, 1), repeat(empty, 126), repeat(finish, 1)), 1},
		"the first 96 are empty":      {steps(repeat(empty, 96), repeat(text, 31), last), 97},
		"empty chunks keep it alive":  {steps(repeat(empty, 50), repeat(text, 127), last), 51},
		"a queue after the role":      {steps(repeat(role, 1), repeat(nothing, 9), repeat(text, 127), last), 11},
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
	t.Parallel()
	const chunk = `data: {"id":"a","choices":[{"text":%q,"finish_reason":null}],` +
		`"usage":{"completion_tokens":%d}}` + "\n\n"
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

func TestSimilarChunksAreStillReadCorrectly(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(5, 5))
	pieces := []string{"a", "", "名", `"`, `\`, "\n", `"}}]}`, " x "}
	fields := []string{"content", "content", "content", "reasoning", "role"}
	for range 200 {
		var sent bytes.Buffer
		var want string
		for range 1 + random.IntN(20) {
			piece := pieces[random.IntN(len(pieces))]
			field := fields[random.IntN(len(fields))]
			delta, _ := json.Marshal(map[string]string{field: piece})
			fmt.Fprintf(&sent, `data: {"choices":[{"delta":%s}],"id":"a"}`+"\n\n", delta)
			if field == "content" {
				want += piece
			}
		}
		s := streamReader{result: &Result{}, maxText: maxLineSize}
		testenv.Must(t, s.read(bytes.NewReader(sent.Bytes())))
		if got := s.text.String(); got != want {
			t.Fatalf("got %q, want %q, from\n%s", got, want, &sent)
		}
	}
}

func TestAChunkWithOtherTextMatchesTheTemplate(t *testing.T) {
	t.Parallel()
	s := streamReader{result: &Result{}}
	s.readChunk(textChunk)
	piece, _, matches := s.template.match([]byte(strings.Replace(textChunk, "several", "other", 1)))
	wantEqual(t, "matches", matches, true)
	wantEqual(t, "text", piece, "other tokens at once")
}
