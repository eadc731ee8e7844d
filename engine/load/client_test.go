package load

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestEveryWayToFailIsReportedWithItsText(t *testing.T) {
	t.Parallel()
	sends := func(body string) func(http.ResponseWriter) {
		return func(w http.ResponseWriter) { _, _ = io.WriteString(w, body) }
	}
	event := func(data string) string { return "data: " + data + "\n\n" }
	begun, finished, done := event(textChunk), event(finishChunk), event("[DONE]")
	for _, c := range []struct {
		want   string
		answer func(http.ResponseWriter)
	}{
		{"HTTP 500: prefill failed for ***", func(w http.ResponseWriter) {
			http.Error(w, "prefill failed for hunter2", http.StatusInternalServerError)
		}},
		{"HTTP 307: ", func(w http.ResponseWriter) {
			w.Header().Set("Location", "/")
			w.WriteHeader(http.StatusTemporaryRedirect)
		}},
		{"stream: Engine callback timeout: e2e", sends(begun + "Engine callback timeout: e2e")},
		{"stream: e2eTimeout", sends(begun + event("e2eTimeout") + done)},
		{"stream: OOM", sends(begun + event(`{"error": {"message": "OOM"}}`) + done)},
		{"stream: JSON with no error message", sends(event(`{"object": "error"}`))},
		{"stream: busy", sends(`{"error": "busy"}`)},
		{"stream: the finish_reason is abort", sends(event(`{"choices": [{"finish_reason": "abort"}]}`))},
		{"stream: the finish_reason is timeout", sends(begun + event(`{"choices": [{"finish_reason": "timeout"}]}`))},
		{"stream: upstream exploded", sends(begun + "event: error\n" + event("upstream exploded") + finished + done)},
		{"stream: overloaded (529)",
			sends(begun + finished + "event:error\n" + `data: {"message": "overloaded", "code": 529}`)},
		{"stream: an error event with no data", sends(begun + "event: error\n\n" + done)},
		{"stream: a chunk is not valid JSON", sends(begun + "data: " + textChunk[:60])},
		{"stream: <html>", sends("<html>\n<p>a proxy</p>")},
		{"stream: a line is over the limit", sends(strings.Repeat("x", 5<<20))},
		{"truncated: the stream ended with no finish_reason",
			sends(begun + event(usageChunk(mockRequest{MaxTokens: 20}, "")) + done)},
		{"truncated: the stream ended with no finish_reason", sends(`{"choices": [{"message": {"content": "a"}}]}`)},
		{"truncated: the stream ended with no finish_reason", sends(begun)},
		{"truncated: the stream ended with no answer", sends(done)},
		{"connection: unexpected EOF", func(w http.ResponseWriter) {
			writeEvents(w, textChunk)
			panic(http.ErrAbortHandler)
		}},
	} {
		t.Run(c.want, func(t *testing.T) {
			t.Parallel()
			wantFifthRequestToFail(t, Options{APIKey: "hunter2"}, c.answer, c.want)
		})
	}
}

func TestARequestThatHangsTimesOut(t *testing.T) {
	t.Parallel()
	failed := make(chan struct{})
	options := Options{Timeout: time.Second, Finished: func(result Result) {
		if result.Failure != nil {
			close(failed)
		}
	}}
	wantFifthRequestToFail(t, options, func(http.ResponseWriter) { <-failed }, "timeout: ")
}

// wantFifthRequestToFail sends four good requests and one with the given answer, and checks the report of its failure.
func wantFifthRequestToFail(t *testing.T, options Options, answer func(http.ResponseWriter), wantPrefix string) {
	t.Helper()
	server := &mockServer{answer: func(w http.ResponseWriter, r mockRequest, number int) {
		if number == 5 {
			answer(w)
		} else {
			completeAnswer(w, r, number)
		}
	}}
	options.Requests = 5
	report := server.run(t, options)
	level := report.Levels[0]
	if level.Failed != 1 {
		t.Fatalf("got %d failures, want 1: %+v", level.Failed, level.Errors)
	}
	if got := level.Errors[0].Error(); !strings.HasPrefix(got, wantPrefix) {
		t.Errorf("got the error %q, want it to begin with %q", got, wantPrefix)
	}
	wantEqual(t, "requests", level.Requests, 5)
	wantEqual(t, "output tokens", *level.OutputTokens, 80)
	wantEqual(t, "has an end-to-end p50", level.EndToEnd.P50NS != nil, true)
	wantEqual(t, "end-to-end p90", level.EndToEnd.P90NS, nil)
	wantWarnings(t, report, "requests-failed")
}

func TestEveryFormOfACompleteAnswerIsAccepted(t *testing.T) {
	t.Parallel()
	const usage = `"usage": {"prompt_tokens": 100, "completion_tokens": 20}`
	const end = usage + "}\n\ndata: " + finishChunk + "\n\ndata: [DONE]"
	for name, body := range map[string]string{
		"CRLF, comments, no space": ": ping\r\nevent: message\r\ndata:" + textChunk + "\r\n\r\ndata:{" + usage +
			"}\r\n\r\ndata:" + finishChunk + "\r\n\r\ndata:[DONE]\r\n\r\n",
		"several lines": "data: {\"choices\": [{\"text\":\ndata: \"a\"}], \"error\": null,\ndata: " + end,
		"no DONE":       `data: {"choices": [{"text": "a", "finish_reason": "length"}], ` + usage + "}\n\n",
		"reasoning":     `data: {"choices": [{"delta": {"content": null, "reasoning_content": "hm"}}], ` + end,
		"a tool call":   `data: {"choices": [{"delta": {"tool_calls": [{"index": 0}]}}], ` + end,
		"a refusal":     `data: {"choices": [{"delta": {"content": null, "refusal": "no"}}], ` + end,
		"not streamed": "{\n  " + `"choices": [{"message": {"content": "a"}, "finish_reason": "stop"}],` +
			"\n  " + usage + "\n}",
	} {
		t.Run(name, func(t *testing.T) {
			report := serverSending(body).run(t, Options{Requests: 1})
			wantWarnings(t, report)
			wantEqual(t, "output tokens", *report.Levels[0].OutputTokens, 20)
			wantEqual(t, "has a TTFT", report.Levels[0].FirstTurnTTFT.P50NS != nil, true)
		})
	}
}

func TestTTFTIgnoresTheRoleAndTPOTCountsTokensNotChunks(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const gap = 50 * time.Millisecond
		server := &mockServer{inMemory: true, answer: func(w http.ResponseWriter, r mockRequest, _ int) {
			writeEvents(w, `{"choices": [{"delta": {"role": "assistant", "content": ""}}]}`)
			last := strings.Replace(textChunk, "}}]", `}, "finish_reason": "length"}]`, 1)
			for _, chunk := range []string{`{"choices": [{"delta": {"reasoning": "hm"}}]}`, last} {
				time.Sleep(gap)
				writeEvents(w, chunk)
			}
			writeEvents(w, usageChunk(r, ""), "[DONE]")
		}}
		var result Result
		level := server.run(t, Options{Requests: 1, Finished: func(r Result) { result = r }}).Levels[0]
		wantEqual(t, "TTFT", result.FirstToken, gap)
		wantEqual(t, "the time of the last token", result.LastToken, 2*gap)
		wantEqual(t, "TPOT in ns", *level.TimePerToken.P50NS, int64(gap)/19)
	})
}

func TestTheDefaultIdleTimeoutIsBelowTheServersFiveSeconds(t *testing.T) {
	t.Parallel()
	got := newClient(Options{URL: "server"}).http.Transport.(*http.Transport).IdleConnTimeout
	if got <= 0 || got > 4*time.Second {
		t.Errorf("got an idle timeout of %v, want one well under 5 s", got)
	}
}

func TestAnIdleConnectionIsClosedBetweenTurns(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		server := &mockServer{inMemory: true}
		var closedBefore []int32
		server.answer = func(w http.ResponseWriter, r mockRequest, _ int) {
			server.mu.Lock()
			closedBefore = append(closedBefore, server.closedConnections.Load())
			server.mu.Unlock()
			completeAnswer(w, r, 0)
		}
		workload := conversationWorkload(2)
		workload.Pause = 700 * time.Millisecond
		server.run(t, Options{Requests: 2, Workload: workload, IdleTimeout: 100 * time.Millisecond})
		if closedBefore[1] <= closedBefore[0] {
			t.Errorf("%v connections had closed before the two turns, want more before the second", closedBefore)
		}
	})
}
