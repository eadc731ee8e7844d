package load

import (
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"html"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"testing"
)

// encodings returns the forms in which servers repeat a text, by name.
func encodings(text string) map[string]string {
	quoted, _ := json.Marshal(text)
	twice, _ := json.Marshal(string(quoted))
	return map[string]string{
		"plain": text, "JSON": string(quoted), "JSON twice": string(twice), "ASCII": strconv.QuoteToASCII(text),
		"URL": url.QueryEscape(text), "HTML": html.EscapeString(text), "capitals": strings.ToUpper(text),
		"Base64": base64.StdEncoding.EncodeToString([]byte("x" + text)), "hex": hex.EncodeToString([]byte(text)),
		"abbreviated": text[:7] + "..." + text[len(text)-4:], "its middle": text[9:20],
	}
}

// reportedErrorText sends one request, with the user's prompt if that is not "", and returns the report's text for the
// error that reply gives.
func reportedErrorText(t *testing.T, prompt string, reply func(http.ResponseWriter)) string {
	t.Helper()
	options := Options{Requests: 1}
	if prompt != "" {
		line, _ := json.Marshal(prompt)
		options.Workload = promptsWorkload(t, string(line), 20)
	}
	m := &mockServer{answer: func(w http.ResponseWriter, _ mockRequest, _ int) { reply(w) }}
	return m.run(t, options).Levels[0].Errors[0].Text
}

// refusal returns a reply of status 400 with the body.
func refusal(body string) func(http.ResponseWriter) {
	return func(w http.ResponseWriter) { http.Error(w, body, http.StatusBadRequest) }
}

// errorJSON returns an error in the form that vLLM gives.
func errorJSON(message string) string {
	return fmt.Sprintf(`{"error": {"message": %q, "type": "BadRequestError", "param": null, "code": 400}}`, message)
}

func TestAnErrorHoldsNothingOfAPrompt(t *testing.T) {
	t.Parallel()
	for _, prompt := range []string{
		"Patient Zoë <Kowalczyk>, \"born\" 1984-03-07,\nhas 糖尿病; card 4111111111111111",
		"please stop the service and close all connections before the window ends",
	} {
		forms := encodings(prompt)
		forms["token ids"] = fmt.Sprintf("%d", []byte(prompt))
		for name, form := range forms {
			if strings.HasPrefix(prompt, "please") && (name == "abbreviated" || name == "its middle") {
				continue // A word or two of this prompt is no different from an error's own.
			}
			got := reportedErrorText(t, prompt, refusal(errorJSON("The model failed to process: "+form)))
			got = strings.NewReplacer(`"`, "", "[", "", "]", "", "=", "").Replace(got)
			if want := "The model failed to process: … (BadRequestError, 400)"; got != want {
				t.Errorf("%s: got %q, want %q", name, got, want)
			}
		}
	}
}

func TestAnErrorHoldsNothingOfAnAnswer(t *testing.T) {
	t.Parallel()
	const answer = "Zanzibar hides 4829137 doubloons"
	chunk := `data: {"choices": [{"delta": {"content": "` + answer + `"}`
	for name, c := range map[string]struct{ prompt, body string }{
		"an aborted chunk":     {"", chunk + `, "finish_reason": "abort"}]}` + "\n\n"},
		"a cut chunk":          {"", chunk},
		"beside an error":      {"", chunk + `}], "error": "failed"}` + "\n\n"},
		"quoted by an error":   {"", chunk + "}]}\n\ndata: " + errorJSON("cannot parse "+answer) + "\n\n"},
		"as plain text":        {"", answer},
		"as plain events":      {"", "data: " + answer + "\n\n"},
		"in another format":    {"", `{"message": {"role": "assistant", "content": "` + answer + `"}}` + "\n"},
		"never streamed to us": {"Where is it?", "data: " + errorJSON("Failed to parse: "+answer) + "\n\n"},
	} {
		got := reportedErrorText(t, c.prompt, func(w http.ResponseWriter) { _, _ = io.WriteString(w, c.body) })
		for part := range strings.FieldsSeq(answer) {
			if strings.Contains(got, part) {
				t.Errorf("%s: got %q, want it without %q", name, got, part)
			}
		}
	}
}

func TestAnErrorHoldsNothingOfAKey(t *testing.T) {
	t.Parallel()
	const key = `sk-Qz7/x9+"Wv<Lm2pR8tYb4NcK=`
	for name, form := range encodings(key) {
		for source, options := range map[string]Options{
			"header": {APIKey: key}, "query": {MetricsURLs: []string{"server/metrics?sig=" + url.QueryEscape(key)}},
		} {
			options.URL = "server"
			got := newClient(options).sanitizeErrorText("Incorrect credential: "+form, privateContent{})
			if rest := strings.TrimPrefix(got, "Incorrect credential: "); strings.Trim(rest, `*…"=+/. `) != "" {
				t.Errorf("%s, in a %s: got %q, want the message alone", name, source, got)
			}
		}
	}
}

func TestErrorsStayUseful(t *testing.T) {
	t.Parallel()
	const prompt = "Tell me what the maximum length of a request is, and why this is the limit of your context."
	for _, message := range []string{
		"This model's maximum context length is 4096 tokens. However, you requested 5120 tokens " +
			"(5000 in the messages, 120 in the completion). Please reduce the length of the messages or completion.",
		"The input (9000 tokens) is longer than the model's context length (8192 tokens).",
		"the request exceeds the available context size, try increasing it",
		"Engine callback timeout: server e2eTimeout",
		"the request did not finish within the e2eTimeout of 1m30s",
		"torch.OutOfMemoryError: CUDA out of memory.",
		"litellm.ContextWindowExceededError: HTTPError 429 rate_limit_exceeded",
	} {
		got := reportedErrorText(t, prompt, refusal(errorJSON(message)))
		if want := message + " (BadRequestError, 400)"; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	echo := `{"detail": [{"input": "` + strings.Repeat(prompt, 1000) +
		`", "type": "missing", "msg": "Field required"}]}`
	if got, want := reportedErrorText(t, prompt, refusal(echo)), "Field required (missing)"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestCredentialsInAURLAreRefused(t *testing.T) {
	t.Parallel()
	for address, refused := range map[string]bool{
		"me:pw@n41": true, "http://me:12/pw@n41": true, "http://me:12#pw@n41": true, "http://me:12?pw@n41": true,
		"http://n41:80/@team/v1": false, "http://n41:80/v1?user=me@example.org": false,
	} {
		if _, err := baseURL(address); (err != nil) != refused {
			t.Errorf("%s: got %v, want refused = %v", address, err, refused)
		}
	}
}
