package load

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/kernelight/kernelight/fixtures/testenv"
)

func TestTheColdMixKeepsItsSizesAndWeightsAndSharesNoPrefix(t *testing.T) {
	t.Parallel()
	server := &mockServer{}
	workload := Workload{OutputTokens: 20, Lengths: []Length{{400, 60}, {3200, 30}, {13500, 10}}}
	report := server.run(t, Options{Requests: 20, Levels: []Level{{Concurrency: 3}}, Workload: workload})
	sizes := map[int]int{}
	prefixes := map[string]bool{}
	for _, request := range server.requests {
		for _, size := range []int{400, 3200, 13500} {
			if request.tokens() > size*98/100 && request.tokens() < size*102/100 {
				sizes[size]++
			}
		}
		wantEqual(t, "ignore_eos", request.IgnoreEOS, true)
		prefixes[request.Messages[0].Content[:12]] = true
	}
	level := report.Levels[0]
	wantEqual(t, "requests by size", fmt.Sprint(sizes), "map[400:12 3200:6 13500:2]")
	wantEqual(t, "distinct prefixes", len(prefixes), 20)
	wantEqual(t, "output tokens", *level.OutputTokens, 400)
	wantEqual(t, "cache hit rate", level.CacheHitRate, nil)
	wantEqual(t, "drained", level.Drained, nil)
	wantWarnings(t, report)
}

func TestAConversationGrowsByItsAnswersUntilTheContextIsFull(t *testing.T) {
	t.Parallel()
	server := &mockServer{answer: func(w http.ResponseWriter, r mockRequest, _ int) {
		cached := ""
		if len(r.Messages) > 1 { // Like vLLM, it leaves out a count of 0.
			cached = `, "prompt_tokens_details": {"cached_tokens": 1000}`
		}
		writeEvents(w, textChunk, finishChunk, usageChunk(r, cached), "[DONE]")
	}}
	workload := Workload{
		OutputTokens: 7, Lengths: []Length{{1000, 1}}, TurnTokens: 200, MaxContext: 1700, Pause: time.Millisecond,
	}
	report := server.run(t, Options{Requests: 8, Workload: workload})
	var messageCounts []int
	promptTokens := 0
	for _, request := range server.requests {
		messageCounts = append(messageCounts, len(request.Messages))
		promptTokens += request.tokens()
	}
	if want := []int{1, 3, 5, 7, 1, 3, 5, 7}; !slices.Equal(messageCounts, want) {
		t.Fatalf("the requests have %v messages, want %v", messageCounts, want)
	}
	lastTurn := server.requests[3].Messages
	wantEqual(t, "the last turn's first message", lastTurn[0], server.requests[0].Messages[0])
	wantEqual(t, "the last turn's previous answer", lastTurn[5].Content, "several tokens at once")
	level := report.Levels[0]
	wantEqual(t, "first turns", level.FirstTurnTTFT.Count, 2)
	wantEqual(t, "later turns", level.LaterTurnTTFT.Count, 6)
	wantEqual(t, "cache hit rate", *level.CacheHitRate, 6000/float64(promptTokens))
	wantWarnings(t, report)
}

func TestTheUsersPromptsAreSentInOrderFromAnyFormOfFile(t *testing.T) {
	t.Parallel()
	const file = `{"prompt": "一", "max_tokens": 5.0}

"two"
{"body": {"messages": [{"role": "system", "content": "three"}, {"role": "user", "content": "?"}]}}
`
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(file)
	testenv.Must(t, err)
	for _, saved := range []string{file, "\ufeff" + strings.ReplaceAll(file, "\n", "\r\n"), utf16} {
		workload := promptsWorkload(t, saved, 9)
		server := &mockServer{}
		report := server.run(t, Options{Requests: 4, Workload: workload})
		wantEqual(t, "requests", fmt.Sprint(server.requests),
			"[{5 false [{user 一}]} {9 false [{user two}]} {9 false [{system three} {user ?}]} {5 false [{user 一}]}]")
		wantWarnings(t, report, "prompts-repeated")

		workload.ColdPrompts = true
		server = &mockServer{}
		wantWarnings(t, server.run(t, Options{Requests: 4, Workload: workload}))
		first, repeat := server.requests[0].Messages[0], server.requests[3].Messages[0]
		if first == repeat {
			t.Errorf("got the cold prompt %q twice, want two prefixes", first.Content)
		}
		wantEqual(t, "the text after the prefix", repeat.Content[len(uniquePrefix()):], "一")
	}
}

func TestPromptsMayBeCompressedAndInANamedEncoding(t *testing.T) {
	t.Parallel()
	file := strings.NewReader(testenv.Gzip(t, "\"caf\xe9\"\n"))
	prompts, err := ReadPrompts(file, "windows-1252")
	testenv.Must(t, err)
	wantEqual(t, "the prompt", plainText(prompts[0].messages), "café")
}

func TestABadFileOfPromptsIsExplained(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		"\n":                                 "no prompt",
		"\"a\"\n{\"prompt\": \"b\"":          "line 2: it is not one whole JSON value",
		`[{"prompt": "a"}]`:                  "JSON array",
		`{"question": "a"}`:                  `either a "prompt" or "messages"`,
		`{"prompt": 5}`:                      "prompt cannot be a JSON number",
		`{"prompt": "a", "max_tokens": 0.5}`: "not a whole number",
		"\"a\"\r\"b\"\r":                     "line 1: it holds a lone CR",
		`{"prompt": "a", "n": 2}`:            `"n" must be 1`,
		"\"caf\xe9\"":                        "not valid UTF-8; name its encoding with --encoding",
	} {
		_, err := ReadPrompts(strings.NewReader(text), "")
		wantContains(t, fmt.Sprintf("the error for %q", text), fmt.Sprint(err), want)
	}
}

func TestAPromptKeepsItsOtherFields(t *testing.T) {
	t.Parallel()
	const line = `{"model": "theirs", "stream": false, "prompt": "a", "max_tokens": 9, "max_completion_tokens": 5, ` +
		`"tools": [{"z": 1, "a": 2}], "temperature": 1, "top_p": 0.5, "seed": null, "id": 7}`
	const want = `{"max_tokens":5,"messages":[{"content":"a","role":"user"}],"model":"m","stream":true,` +
		`"stream_options":{"continuous_usage_stats":true,"include_usage":true},` +
		`"temperature":0,"tools":[{"z":1,"a":2}],"top_p":0.5}`
	c := newClient(Options{
		URL:       "server",
		Model:     "m",
		Workload:  promptsWorkload(t, line+"\n"+`{"custom_id": "x", "body": `+line+"}", 0),
		ExtraBody: map[string]json.RawMessage{"temperature": []byte("0"), "id": []byte("null")},
	})
	generator := newRequestGenerator(c.Workload, guessedScale, 0)
	for _, form := range []string{"a plain line", "a batch line"} {
		wantEqual(t, form, string(c.encodeRequest(generator.nextFirstTurn())), want)
	}
}
