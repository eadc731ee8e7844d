package load

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/fixtures/testenv"
)

func TestErrorsGroupDespiteIDsAndNoneHidesUnderAnother(t *testing.T) {
	var results []Result
	fail := func(status int, text string) {
		results = append(results, Result{Failure: &Failure{Kind: "status", Status: &status, Text: text}})
	}
	for i := range 25 {
		fail(500+i/23, "a fault of its own: "+string(rune('a'+i)))
	}
	for i := range 30 {
		fail(
			500,
			fmt.Sprintf("request cmpl-%s, abcdefab-%04x-4fed-beef-abcdefabcdef, took %d.5 ms", rand.Text(), i*2183, i),
		)
	}
	fail(500, "out of memory")
	fail(500, "out of memory")
	counts := countErrors(results)
	if len(counts) != 21 || counts[0].Count != 30 || !counts[0].Varies || counts[0].Text != results[25].Failure.Text ||
		counts[1].Error() != "HTTP 500: out of memory" || counts[1].Count != 2 || counts[1].Varies || counts[2].Count != 1 ||
		counts[20].Count != 7 || counts[20].Error() != "others: 7 rarer texts, of 5 × HTTP 500, 2 × HTTP 501" {
		t.Errorf("%+v", counts)
	}
}

func TestAnswersThatCannotBeTimedAreNamed(t *testing.T) {
	const usage = `{"choices": [{"finish_reason": "length"}], "usage": {"prompt_tokens": 100, "completion_tokens": 20}}`
	for text, want := range map[string]string{
		strings.Repeat(`data: {"choices": [{"delta": {"content": ""}}]}`+"\n\n", 3) + "data: " + usage:                                                       "empty-answers",
		"data: " + textChunk + "\n\ndata: " + usage:                                                                                                          "unstreamed-answers",
		`{"choices": [{"message": {"reasoning": "hm", "content": "a"}, "finish_reason": "stop"}], "usage": {"prompt_tokens": 100, "completion_tokens": 20}}`: "unstreamed-answers",
	} {
		report := (&mockServer{answer: func(w http.ResponseWriter, _ mockRequest, _ int) { _, _ = io.WriteString(w, text) }}).run(
			t,
			Options{Requests: 2},
		)
		if report.finding(want).Severity != "warning" ||
			evidenceText(report.finding(want)) != "concurrency 1: 2 of 2 answers" {
			t.Errorf("want %s: %+v", want, report.Findings)
		}
	}
}

func TestAPromptKeepsItsOtherFields(t *testing.T) {
	const request = `{"model": "theirs", "stream": false, "prompt": "a", "max_tokens": 9, "max_completion_tokens": 5, "tools": [{"z": 1, "a": 2}], "temperature": 1, "top_p": 0.5, "seed": null, "id": 7}`
	prompts, err := ReadPrompts(strings.NewReader(request + "\n" + `{"custom_id": "x", "body": ` + request + "}"))
	testenv.Must(t, err)
	c := newClient(
		Options{
			URL:       "server",
			Model:     "m",
			Workload:  Workload{Prompts: prompts},
			ExtraBody: map[string]json.RawMessage{"temperature": []byte("0"), "id": []byte("null")},
		},
	)
	dealer := newRequestGenerator(c.Workload, guessedScale, 0)
	for range prompts {
		if got := string(
			c.encodeRequest(dealer.nextFirstTurn()),
		); got != `{"max_tokens":5,"messages":[{"content":"a","role":"user"}],"model":"m","stream":true,`+
			`"stream_options":{"continuous_usage_stats":true,"include_usage":true},"temperature":0,"tools":[{"z":1,"a":2}],"top_p":0.5}` {
			t.Error(got)
		}
	}
}
