package logs_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/kernelight/kernelight/analyze/internal/logs"
	"github.com/kernelight/kernelight/fixtures/logtext"
	"github.com/kernelight/kernelight/fixtures/testenv"
)

func TestWhichCauseIsTheRoot(t *testing.T) {
	t.Parallel()
	const (
		ready    = "INFO:     Application startup complete.\n"
		served   = "INFO:     198.51.100.7:4000 - \"POST /v1/completions HTTP/1.1\" 200 OK\n"
		died     = "ERROR 03-02 09:30:01 [llm.py:1] EngineDeadError: the core is gone\n"
		bug      = "ERROR 03-02 09:30:00 [core.py:1] KeyError: 'x'\n"
		oom      = "ERROR 03-02 09:30:00 [core.py:1] torch.OutOfMemoryError: CUDA out of memory.\n"
		tooLong  = "ERROR 03-02 09:00:00 [chat.py:1] ValueError: This model's maximum context length is 8 tokens.\n"
		refused  = "ConnectionRefusedError: [Errno 111] Connection refused\n"
		timedOut = "2026-03-02 09:00:00,100 ERROR openai.APITimeoutError: Request timed out.\n"
		dropped  = "aiohttp.client_exceptions.ServerDisconnectedError: Server disconnected\n"
		xid      = " NVRM: Xid (PCI:0:0): 79, pid=1\n"
	)
	decoding := ""
	for second := 5; second < 60; second += 10 {
		decoding += fmt.Sprintf("INFO 03-02 09:00:%02d [loggers.py:1] Avg prompt throughput: 0.0 tokens/s, "+
			"Avg generation throughput: 9.0 tokens/s, Running: 1 reqs, Waiting: 0 reqs\n", second)
	}
	for _, test := range []struct{ name, server, other, want string }{
		{"a crash explains its clients' errors", oom + died, refused + dropped, "gpu-oom"},
		{"a crash outranks an earlier refusal", tooLong + served + oom + died, "", "gpu-oom context-too-long"},
		{"a refusal explains no crash", tooLong + served + bug + died, "", "unknown-cause context-too-long"},
		{"the network explains no crash", served + bug + died, refused, "unknown-cause"},
		{"a survived error is no deeper cause", bug + strings.Repeat(served, 5), timedOut, "e2e-timeout"},
		{"an error before a good start is harmless", bug + ready + served, "", ""},
		{"a restart does not undo a crash", bug + died + ready + served, "", "unknown-cause"},
		{"errors after Ctrl-C are harmless", served + "KeyboardInterrupt\n" + bug + died, "", ""},
		{"a server that died closed no idle connection", served + "Killed\n", dropped, "unknown-cause"},
		{"a server that lived closed an idle connection", served, dropped, "keepalive-race"},
		{"work after the client's last line", decoding, timedOut, "abandoned-requests"},
		{"a kernel log in another zone", served + died, "[Mon Mar  2 17:30:00 2026]" + xid, "gpu-hardware-fault"},
		{"a kernel log of another week", oom + died, "[Mon Feb 16 11:11:00 2026]" + xid, "gpu-oom gpu-hardware-fault"},
		{
			"a new year",
			"ERROR 01-01 00:00:20 [core.py:1] OSError: [Errno 98] Address already in use\n",
			"2025-12-31 23:59:00 torch.OutOfMemoryError: CUDA out of memory.\n",
			"gpu-oom port-in-use",
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			requireFindings(t, diagnoseAll(t, map[string]string{"a.log": test.server, "b.log": test.other}), test.want)
		})
	}
}

func TestAnUnknownCauseShowsWhereToLook(t *testing.T) {
	t.Parallel()
	log := string(logtext.NewHealthy(2, time.Now()).Append(nil, 300)) +
		"INFO request finished id=7\nINFO adapter tiny was swapped in\n" +
		strings.Repeat("DEBUG tick 1\n", 20) +
		"Traceback (most recent call last):\n  File \"a.py\", line 1, in f\n    f()\nKeyError: 'tiny'\n" +
		"Segmentation fault\n"
	d := diagnoseLog(t, log)
	requireFindings(t, d, "unknown-cause")
	if d.Status != "unexplained" {
		t.Errorf("got the status %s, want unexplained", d.Status)
	}
	if d.RootCause != nil {
		t.Errorf("got the root cause %s, want none", d.RootCause.ID)
	}
	var got []string
	for _, e := range d.Findings[0].Evidence {
		got = append(got, fmt.Sprint(e.Role, " ", e.Line))
	}
	want := []string{"first-error 326", "last-progress 301", "rare 302", "later-error 327"}
	if !slices.Equal(got, want) {
		t.Errorf("got the evidence %q, want %q", got, want)
	}
}

// canControlTerminal reports whether a text has a control character other than a line end, or a change of direction.
func canControlTerminal(text string) bool {
	return strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && unicode.IsControl(r) || r == '\u202e' })
}

func TestQuotedLinesHoldNoSecretAndCannotControlATerminal(t *testing.T) {
	t.Parallel()
	const secret = "hunter2hunter2hunter2"
	for _, leak := range []string{
		"Authorization: Bearer %s", `{"api_key": "%s"}`, "api_key=['x', '%s']", "HF_TOKEN=%s", "--api-key first %s",
		"--password %s", "http://ops:%s@llm/", "?token=%s&a=1", "hf_%s", "sk-%s", "sshpass -p %s ssh",
		`\"password\": \"a %s\"`, "密码：%s", "Authorization: Basic %s", "passwd is %s",
	} {
		log := "ERROR Connection refused \x1b]0;title\a \u202e " + fmt.Sprintf(leak, secret) + " #token: 5\n"
		d := diagnoseAll(t, map[string]string{"a\x1b[2J.log": log})
		asJSON, err := json.Marshal(d)
		testenv.Must(t, err)
		text := diagnosisText(t, d)
		if strings.Contains(text+string(asJSON), "hunter2") {
			t.Errorf("%s: got the secret in %q or %s", leak, text, asJSON)
		}
		if !strings.Contains(text, "***") {
			t.Errorf("%s: got %q, want *** in place of the secret", leak, text)
		}
		// --api-key takes several values, so all the rest of its line may be masked.
		if !strings.Contains(leak, "--api-key") && !strings.Contains(text, "#token: 5") {
			t.Errorf("%s: got %q, want the rest of the line kept", leak, text)
		}
		if canControlTerminal(text) {
			t.Errorf("%s: got %q, want no control character", leak, text)
		}
	}
}

func writeRules(t *testing.T, rules string) string {
	t.Helper()
	return testenv.WriteFile(t, t.TempDir(), "rules.yaml", []byte(rules))
}

const userRules = `
id: disk-full
summary: a disk is full
fatal: true
signs: [{any: [Disk quota exceeded, 磁盘已满]}]
advice: Free some.
examples: ["OSError: Disk quota exceeded"]
---
id: gpu-oom
signs: [{any: [our allocator gave up]}]
---
id: noise
kind: harmless
signs: [{any: [licence server]}]
`

func TestAUsersRulesAddToTheBuiltInOnes(t *testing.T) {
	t.Parallel()
	path := writeRules(t, userRules)
	for log, want := range map[string]string{
		"OSError: Disk qu0ta\nexceeded\nConnection refused": "disk-full",
		"错误：磁盘已满":                                           "disk-full",
		"our allocator gave up":                             "gpu-oom",
		"ERROR licence server: Connection refused":          "",
	} {
		if got := findingIDs(diagnoseLog(t, log, path)); got != want {
			t.Errorf("%q: got the findings %q, want %q", log, got, want)
		}
	}
}

func TestRulesMayBeSavedInUTF16(t *testing.T) {
	t.Parallel()
	path := writeRules(t, encode(t, utf16LE, "\ufeff"+userRules))
	requireFindings(t, diagnoseLog(t, "错误：磁盘已满", path), "disk-full")
}

func TestABadRuleIsRefusedWithItsFileAndFault(t *testing.T) {
	t.Parallel()
	const good = "id: a\nsummary: b\nsigns: [{any: [some words]}]\n"
	for _, test := range []struct{ rules, want string }{
		{"", "holds no rule"},
		{"id: [", "line 1"},
		{good + "sings: []", "field sings not found"},
		{"id: a\nsummary: b", "no signs"},
		{good + "explains: [c]", `explains "c"`},
		{good + "examples: [other words]", "example 1 does not give it"},
		{good + "not_examples: [some words]", "not_example 1 gives it"},
		{good + "facts: [{any: [ab]}]", "fewer than 5"},
		{good + "facts: [{any: [words], pattern: '('}]", "missing closing"},
		{good + "advice: {vlm: x}", "not a known program"},
		{good + "facts: [null]", "no phrase"},
		{good + "# caf\xe9", "save the rules as UTF-8"},
		{strings.Repeat("#", 1<<20+1), "over a limit"},
	} {
		_, err := logs.NewDiagnoser(t.Context(), writeRules(t, test.rules))
		for _, want := range []string{test.want, "rules.yaml"} {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%.80q: got the error %v, want %q in it", test.rules, err, want)
			}
		}
	}
}
