package analyze_test

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/simplifiedchinese"

	"github.com/kernelight/kernelight/internal/finding"

	utf "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/width"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/fixtures/logtext"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

func diagnoseAll(t *testing.T, logs map[string]string, ruleFiles ...string) *analyze.Diagnosis {
	t.Helper()
	d, err := analyze.NewDiagnoser(t.Context(), ruleFiles...)
	testenv.Must(t, err)
	for name, log := range logs {
		testenv.Must(t, d.Read(t.Context(), name, strings.NewReader(log)))
	}
	return d.Diagnose()
}

func diagnoseLog(t *testing.T, log string, ruleFiles ...string) *analyze.Diagnosis {
	t.Helper()
	return diagnoseAll(t, map[string]string{"a.log": log}, ruleFiles...)
}

func rootID(d *analyze.Diagnosis) string {
	if d.RootCause == nil {
		return ""
	}
	return d.RootCause.ID
}

func idsIn(d *analyze.Diagnosis) (ids []string) {
	for _, f := range d.Findings {
		ids = append(ids, f.ID)
	}
	return ids
}

func diagnosisText(t *testing.T, d *analyze.Diagnosis) string {
	t.Helper()
	var text strings.Builder
	testenv.Must(t, d.WriteText(&text))
	return text.String()
}

const crashLog = `[2026-03-02 09:00:00 TP0] Decode batch, #running-req: 2, token usage: 0.10, gen throughput (token/s): 90.00, #queue-req: 0
[2026-03-02 09:00:01 TP3] Scheduler hit an exception: Traceback (most recent call last):
  File "/app/model.py", line 9, in forward
    retry_on("Address already in use")
RuntimeError: CUDA error: an illegal memory access was encountered 推理失败
[2026-03-02 09:00:02] Received sigquit from a child process.
`

func TestALogIsReadInAnyForm(t *testing.T) {
	encoded := func(e encoding.Encoding) string {
		text, err := e.NewEncoder().String(crashLog)
		testenv.Must(t, err)
		return text
	}
	eachLine := func(change func(string) string) (log string) {
		for line := range strings.Lines(crashLog) {
			log += change(strings.TrimSuffix(line, "\n")) + "\n"
		}
		return log
	}
	prefixed := func(prefix string) string { return eachLine(func(line string) string { return prefix + line }) }
	var gzipped bytes.Buffer
	packer := gzip.NewWriter(&gzipped)
	_, err := packer.Write([]byte(crashLog))
	testenv.Must(t, errors.Join(err, packer.Close()))
	for name, log := range map[string]string{
		"plain": crashLog, "gzip": gzipped.String(), "zstd": string(zstd.EncodeTo(nil, []byte(crashLog))), "no last line end": strings.TrimSpace(crashLog),
		"BOM": "\ufeff" + crashLog, "CRLF": strings.ReplaceAll(crashLog, "\n", "\r\n"), "GBK": encoded(simplifiedchinese.GBK), "full-width": width.Widen.String(crashLog),
		"UTF-16": encoded(utf.UTF16(utf.LittleEndian, utf.UseBOM)), "bare UTF-16": encoded(utf.UTF16(utf.LittleEndian, utf.IgnoreBOM)),
		"big-endian": encoded(utf.UTF16(utf.BigEndian, utf.IgnoreBOM)), "after a hole": strings.Repeat("\x00", 50_000) + crashLog,
		"colours": strings.ReplaceAll(crashLog, "illegal", "\x1b[1;31millegal\x1b[0m"), "progress bar": strings.Replace(crashLog, "Runtime", " 5%|\r 9%|\rRuntime", 1),
		"Ray": prefixed("(Actor pid=4, ip=198.51.100.7) "), "Compose": prefixed("llm-1  | "), "kubectl": prefixed("[pod/a/b] "),
		"syslog": prefixed("Mar  2 09:00:01 gpu7 llm[4]: "), "containerd": prefixed("2026-03-02T09:00:01.5Z stderr F "),
		"Docker's file": eachLine(func(line string) string {
			text, _ := json.Marshal(line + "\n")
			return fmt.Sprintf(`{"log":%s,"stream":"stderr","time":"2026-03-02T09:00:01.5Z"}`, text)
		}),
	} {
		d := diagnoseLog(t, log)
		if root := d.RootCause; !slices.Equal(idsIn(d), []string{"cuda-illegal-access"}) ||
			trace.OptionalFrom(root.Rank) != trace.Some(3) ||
			root.Evidence[0].Line != 5 ||
			!strings.HasSuffix(root.Evidence[0].Text, "illegal memory access was encountered 推理失败") ||
			d.Logs[0].Lines != 6 ||
			!quotes(root, "consequence", "sigquit") {
			t.Errorf("%s:\n%s", name, diagnosisText(t, d))
		}
	}
}

func TestWhatIsNoLogIsRefused(t *testing.T) {
	noise := make([]byte, 20_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	for name, content := range map[string]string{"noise": string(noise), "zeros": strings.Repeat("\x00", 9000), "zip": "PK\x03\x04\x14\x00\x01\x00\x08\x00\x02"} {
		d, err := analyze.NewDiagnoser(t.Context())
		testenv.Must(t, err)
		if err := d.Read(
			t.Context(),
			name,
			strings.NewReader(content),
		); !errors.Is(err, analyze.ErrNotALog) ||
			name == "zip" && !strings.Contains(err.Error(), "unpack this zip") {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestALogThatIsCutShortCountsThatFar(t *testing.T) {
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, err := packer.Write(logtext.NewHealthy(1, time.Now()).Append([]byte(crashLog), 500))
	testenv.Must(t, errors.Join(err, packer.Close()))
	if d := diagnoseLog(
		t,
		packed.String()[:packed.Len()/2],
	); rootID(d) != "cuda-illegal-access" || len(d.Caveats) != 1 ||
		!strings.Contains(d.Caveats[0], "only to line") {
		t.Error(diagnosisText(t, d))
	}
}

// Logs are read in blocks of 1 MiB, and lines in rows of 4 KiB.
func TestACauseIsFoundOnceWhereverItIsCut(t *testing.T) {
	const phrase = "an illegal memory access was encountered "
	for name, log := range map[string]string{
		"a wrap at a block's end": strings.Repeat(strings.Repeat(".", 1023)+"\n", 1023) + strings.Repeat(".", 1000) + "an illegal mem\nory access was encountered\n" + strings.Repeat(".\n", 5000),
		"a row's end":             strings.Repeat(".", 4096-12) + phrase,
		"a line of two blocks":    strings.Repeat(".", 1<<20-12) + phrase + strings.Repeat(".", 1<<14),
	} {
		d := diagnoseLog(t, log)
		before, _, _ := strings.Cut(log, "an ill")
		if line := int64(strings.Count(before, "\n") + 1); d.RootCause == nil || d.RootCause.Evidence[0].Count != 1 ||
			d.RootCause.Evidence[0].Line != line || len(d.RootCause.Evidence[0].Text) > 500 || !strings.Contains(d.RootCause.Evidence[0].Text, "illegal mem") {
			t.Errorf("%s:\n%s", name, diagnosisText(t, d))
		}
	}
}

func TestWhichCauseIsTheRoot(t *testing.T) {
	const (
		served   = "INFO:     198.51.100.7:4000 - \"POST /v1/completions HTTP/1.1\" 200 OK\n"
		died     = "ERROR 03-02 09:30:01 [llm.py:1] EngineDeadError: the core is gone\n"
		bug      = "ERROR 03-02 09:30:00 [core.py:1] KeyError: 'x'\n"
		oom      = "ERROR 03-02 09:30:00 [core.py:1] torch.OutOfMemoryError: CUDA out of memory.\n"
		tooLong  = "ERROR 03-02 09:00:00 [chat.py:1] ValueError: This model's maximum context length is 8 tokens.\n"
		refused  = "ConnectionRefusedError: [Errno 111] Connection refused\n"
		timedOut = "2026-03-02 09:00:00,100 ERROR openai.APITimeoutError: Request timed out.\n"
		dropped  = "aiohttp.client_exceptions.ServerDisconnectedError: Server disconnected\n"
	)
	decoding := ""
	for second := 5; second < 60; second += 10 {
		decoding += fmt.Sprintf(
			"INFO 03-02 09:00:%02d [loggers.py:1] Avg prompt throughput: 0.0 tokens/s, Avg generation throughput: 9.0 tokens/s, Running: 1 reqs, Waiting: 0 reqs\n",
			second,
		)
	}
	for name, c := range map[string]struct{ server, other, want string }{
		"a crash explains its clients' errors":         {oom + died, refused + dropped, "gpu-oom"},
		"a crash outranks an earlier refusal":          {tooLong + served + oom + died, "", "gpu-oom context-too-long"},
		"an unknown crash is not put on a refusal":     {tooLong + served + bug + died, "", "unknown-cause context-too-long"},
		"an unknown crash is not put on the network":   {served + bug + died, refused, "unknown-cause"},
		"an error that was survived is no deeper one":  {bug + strings.Repeat(served, 5), timedOut, "e2e-timeout"},
		"an error before a good start is harmless":     {bug + "INFO:     Application startup complete.\n" + served, "", ""},
		"a restart does not undo a crash":              {bug + died + "INFO:     Application startup complete.\n" + served, "", "unknown-cause"},
		"errors after Ctrl-C are harmless":             {served + "KeyboardInterrupt\n" + bug + died, "", ""},
		"a server that died closed no idle connection": {served + "Killed\n", dropped, "unknown-cause"},
		"a server that lived did":                      {served, dropped, "keepalive-race"},
		"work after the client's last line":            {decoding, timedOut, "abandoned-requests"},
		"the kernel's log in another zone":             {served + died, "[Mon Mar  2 17:30:00 2026] NVRM: Xid (PCI:0:0): 79, pid=1\n", "gpu-hardware-fault"},
		"the kernel's log of another week":             {oom + died, "[Mon Feb 16 11:11:00 2026] NVRM: Xid (PCI:0:0): 79, pid=1\n", "gpu-oom gpu-hardware-fault"},
		"a new year":                                   {"ERROR 01-01 00:00:20 [core.py:1] OSError: [Errno 98] Address already in use\n", "2025-12-31 23:59:00 torch.OutOfMemoryError: CUDA out of memory.\n", "gpu-oom port-in-use"},
	} {
		if d := diagnoseAll(
			t,
			map[string]string{"a.log": c.server, "b.log": c.other},
		); strings.Join(
			idsIn(d),
			" ",
		) != c.want {
			t.Errorf("%s: want %q:\n%s", name, c.want, diagnosisText(t, d))
		}
	}
}

func TestAnUnknownCauseShowsWhereToLook(t *testing.T) {
	healthy := logtext.NewHealthy(2, time.Now())
	log := string(
		healthy.Append(nil, 300),
	) + "INFO request finished id=7\nINFO adapter tiny was swapped in\n" + strings.Repeat(
		"DEBUG tick 1\n",
		20,
	) +
		"Traceback (most recent call last):\n  File \"a.py\", line 1, in f\n    f()\nKeyError: 'tiny'\nSegmentation fault\n"
	d := diagnoseLog(t, log)
	var got []string
	for _, e := range d.Findings[0].Evidence {
		got = append(got, fmt.Sprint(e.Role, " ", e.Line))
	}
	if want := []string{
		"first-error 326",
		"last-progress 301",
		"rare 302",
		"later-error 327",
	}; d.Status != "unexplained" || d.RootCause != nil ||
		!slices.Equal(got, want) {
		t.Errorf("%v:\n%s", got, diagnosisText(t, d))
	}
}

func TestQuotedLinesHoldNoSecretAndCannotActOnATerminal(t *testing.T) {
	const secret = "hunter2hunter2hunter2"
	for _, leak := range []string{
		"Authorization: Bearer %s", `{"api_key": "%s"}`, "api_key=['x', '%s']", "HF_TOKEN=%s", "--api-key first %s", "--password %s", "http://ops:%s@llm/", "?token=%s&a=1",
		"hf_%s", "sk-%s", "sshpass -p %s ssh", `\"password\": \"a %s\"`, "密码：%s", "Authorization: Basic %s", "passwd is %s",
	} {
		d := diagnoseAll(
			t,
			map[string]string{
				"a\x1b[2J.log": "ERROR Connection refused \x1b]0;title\a \u202e " + fmt.Sprintf(
					leak,
					secret,
				) + " #token: 5\n",
			},
		)
		asJSON, _ := json.Marshal(d)
		text := diagnosisText(t, d)
		if strings.Contains(text+string(asJSON), "hunter2") || !strings.Contains(text, "***") ||
			!strings.Contains(leak, "--api-key") && !strings.Contains(text, "#token: 5") ||
			strings.ContainsFunc(
				text,
				func(r rune) bool { return r != '\n' && (unicode.IsControl(r) || r == '\u202e') },
			) {
			t.Errorf("%s:\n%q", leak, text)
		}
	}
}

func TestUsersAddRules(t *testing.T) {
	write := func(rules string) string { return testenv.WriteFile(t, t.TempDir(), "rules.yaml", []byte(rules)) }
	mine := write(`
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
`)
	for log, want := range map[string]string{
		"OSError: Disk qu0ta\nexceeded\nConnection refused": "disk-full", "错误：磁盘已满": "disk-full", "our allocator gave up": "gpu-oom", "ERROR licence server: Connection refused": "",
	} {
		if d := diagnoseLog(t, log, mine); strings.Join(idsIn(d), " ") != want {
			t.Errorf("%q:\n%s", log, diagnosisText(t, d))
		}
	}
	const good = "id: a\nsummary: b\nsigns: [{any: [some words]}]\n"
	for rules, want := range map[string]string{
		"": "holds no rule", "id: [": "line 1", good + "sings: []": "field sings not found", "id: a\nsummary: b": "no signs", good + "explains: [c]": `explains "c"`,
		good + "examples: [other words]": "example 1 does not give it", good + "facts: [{any: [ab]}]": "fewer than 5", good + "facts: [{any: [words], pattern: '('}]": "missing closing",
		good + "advice: {vlm: x}": "not a known program", good + "facts: [null]": "no phrase", strings.Repeat("#", 1<<20+1): "limited to 1 MiB",
	} {
		if _, err := analyze.NewDiagnoser(
			t.Context(),
			write(rules),
		); err == nil || !strings.Contains(err.Error(), want) ||
			!strings.Contains(err.Error(), "rules.yaml") {
			t.Errorf("%.80q: %v", rules, err)
		}
	}
}

// Shuffled scraps of real failures reach states that no sensible log does.
func TestAnyMixOfLinesGivesAWellFormedDiagnosis(t *testing.T) {
	var lines []string
	for _, c := range logCases(t) {
		for _, log := range c.logs {
			lines = append(lines, strings.SplitAfter(log, "\n")...)
		}
	}
	slices.Sort(lines)
	for seed := range uint64(150) {
		random, logs := rand.New(rand.NewPCG(seed, 2)), map[string]string{}
		for range random.IntN(40) {
			line := lines[random.IntN(len(lines))]
			logs[fmt.Sprint(random.IntN(3))] += line[random.IntN(len(line)+1)*random.IntN(2):]
		}
		d := diagnoseAll(t, logs)
		testenv.Must(t, d.WriteText(io.Discard))
		for _, f := range d.Findings {
			if len(f.Evidence) == 0 || slices.ContainsFunc(f.Evidence, func(e finding.Evidence) bool {
				return e.Line < 1 || e.Line > int64(strings.Count(logs[e.File], "\n")+1)
			}) {
				t.Errorf("seed %d: %+v", seed, f)
			}
		}
	}
}
