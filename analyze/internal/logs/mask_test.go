package logs_test

import (
	"strings"
	"testing"

	"github.com/kernelight/kernelight/analyze/internal/logs"
)

const (
	vllmInfo   = "(APIServer pid=7) INFO 03-02 09:00:00 [logger.py:49] "
	vllmError  = "(EngineCore pid=8) ERROR 03-02 09:00:00 [dump_input.py:79] "
	sglangInfo = "[2026-03-02 09:00:00] "
	appInfo    = "2026-03-02 09:00:00,100 INFO "
	appError   = "2026-03-02 09:00:00,100 ERROR "
	nextRecord = "2026-03-02 09:00:01,100 INFO tick\n"
	// privateText names a cause. Its first and last word, and the token id, must never be shown.
	privateText = "zebra asks why CUDA out of memory zebra"
	privateID   = "73737"
)

// In each record, § stands for a prompt or an answer, and # for a token id.
var recordsWithPrompts = []string{
	vllmInfo + "Received request cmpl-1: prompt: '§', params: SamplingParams(n=1, stop=['§']), " +
		"prompt_token_ids: [1, #].",
	vllmInfo + `Request cmpl-1 details: prompt: "it's §", prompt_token_ids: [#], prompt_embeds shape: None.`,
	vllmInfo + `Received request cmpl-1: params: SamplingParams(structured_outputs=StructuredOutputsParams(regex='§'))`,
	vllmInfo + `Generated response cmpl-1 (streaming delta): output: 'a \'b\', c: §', finish_reason: stop`,
	vllmInfo + "Generated response cmpl-1 details: output_token_ids: (#,)",
	vllmInfo + `Request cmpl-1 JSON body: {"user":"§","messages":[{"role":"user","content":"§"}]}`,
	vllmInfo + `Request cmpl-1 JSON body: {"messages":[{"role":"user","content":"§`,
	vllmInfo + `Received messages request {"system":"§","messages":[{"content":"§"}],"tools":[{"description":"§"}]}`,
	vllmInfo + "response_body={streaming_complete: content='§', chunks=3}",
	vllmInfo + "Model output: §\r\n" + vllmInfo + "§\r\n" + vllmInfo + "ERROR 09:00:00 §",
	vllmInfo + "cur_text = §",
	vllmError + "Dumping scheduler output: NewRequestData(req_id=1,prompt_token_ids=[#],x={a: 1},new_token_ids=[[#]])",
	vllmError + "Unexpected: grammar rejected tokens [#, 5] for request cmpl-1.",
	sglangInfo + "Receive: obj=GenerateReqInput(rid='a1', text='§' ... '§', input_ids=[#] ... [#], zork='§')",
	sglangInfo + "Receive OpenAI: obj={'messages': [{'role': 'user', 'content': '§ :)'}], 'zork': '§'}",
	sglangInfo + "Finish: obj=GenerateReqInput(rid='a1'), out={'text': '§', 'meta_info': {'x': [(-0.1, #, '§')]}}",
	sglangInfo + `{"timestamp": "2026-03-02T09:00:00", "event": "request.finished", ` +
		`"obj": {"text": "§"}, "out": {"output_ids": [#]}}`,
	sglangInfo + "Hit invalid regex: key_string='§', e=1",
	sglangInfo + "Req(rid=a1, input_ids=array('q', [#]), output_ids=[#])",
	sglangInfo + "Could not extract tool call from: §",
	"[2026-03-02 09:00:00.100+08:00] [1] [2] [server] [DEBUG] [http.cpp:9] : [endpoint] " +
		"Request body: {\n  \"inputs\": \"§\",\n  \"zork\": \"§\"\n}",
	appInfo + "[StructuredOutput][Replay] state_key=1 replay_len=2 replay_tokens=[#, 1]",
	appInfo + "tokenIds: # 1 2",
	appError + `400 {"error":{"message":"1 validation error:\n {'loc': ('body',), ` +
		`'msg': 'Field required', 'input': {'zork': '§'}}"}}`,
	`{"detail":[{"type":"missing","msg":"Field required","input":"§"}]}`,
	"  Input should be a list [type=list_type, input_value={'a': 'zebra...ebra'}], input_type=dict]",
	`{"level":"error","msg":"request failed","prompt":"a \"b\", §"}`,
	`{"level":"info","msg":"Received request cmpl-1: prompt: \"§\", params: 1"}`,
	`{"level":"info","request":"{\"messages\":[{\"content\":\"a \\\"}] §\"}]}"}`,
	`{"level":"info","text":"§"}`,
	`data: {"choices":[{"delta":{"content":"§"}}]}`,
	`time=2026-03-02T09:00:00Z level=info userPrompt="§" completion=zebra status=200`,
	appInfo + "Prompt: '§', Generated text: '§'",
	appInfo + "prompt='the users' §, 'a', §' n=1",
	appInfo + "user query: §",
	appInfo + "PROMPT (truncated): [urgent] §",
	appInfo + "Response: §",
	appInfo + "prompts[3]=§",
	appInfo + "Prompt 3: zebra asks",
	appInfo + `{"prompt_head": "§"}`,
	appInfo + "User: §\nAssistant: §",
	appInfo + `Received request: {"message": "§"}`,
	appError + "could not tokenize input: §",
	appError + "failed to parse response: §",
	appInfo + "rendered <|im_start|>user zebra",
	appInfo + "prompt: §\n\nan ERROR says §\n§",
	appInfo + "prompt:\n§\n§",
	appInfo + "prompt=\"§\n" + appError + "§\n§\", n=1",
	appInfo + "prompt: what is this?\nTraceback (most recent call last):\n" +
		"  File \"zebra.py\", line 1\nRuntimeError: §\n§",
	"Prompt: §\n§",
	appInfo + "prompt: my job died\nRuntimeError: §\n§",
	sglangInfo + `Failed to parse JSON part: {"city": "§", JSON parse error: x`,
	sglangInfo + "Failed to parse JSON part: §\n§",
	sglangInfo + "Parsed value '§' of parameter 'a' is not a float in tool 'f', degenerating to string.",
	sglangInfo + "Parsed value 'a', §\n§' of parameter 'a' cannot be parsed with json.loads in tool 'f'",
	sglangInfo + "Failed to parse '§' as number, treating as string",
	sglangInfo + "[GigaChat3] Arguments overlap mismatch. prev='§...' cur='§...'",
	sglangInfo + "[InternLM Tool Call] Parsed tool call 1: name=f, parameters={\"a\": \"§\"}",
	vllmInfo + "Failed to parse tool call details from: §",
	vllmInfo + "Invalid JSON in browser tool call, using error placeholder: CUDA out of memory §",
	vllmInfo + "Dict argument keys are not all literals: Dict(keys=['§'])",
	vllmInfo + "Unsupported AST node type in tool call arguments: Name(id='§')",
	sglangInfo + "[GigaChat3] detect_and_parse: §",
	vllmInfo + "Tool call has non-simple function name: §",
	"WARNING 03-02 09:00:00 [new_tool_parser.py:9] Wording that is yet to come: §",
	`{"level":"info","msg":"request","context":"§"}`,
	`{"severity":"ERROR","message":"request failed","text":"§"}`,
	`{"severity":"INFO","model":"m","text":"§"}`,
	`{"time":"2026-03-02T09:00:00Z","text":"§"}`,
	`{"severity":"ERROR","textPayload":"Received request 1: prompt: \"§\", n=1"}`,
	`{"severity":"INFO","jsonPayload":{"message":"request","prompt":"§"}}`,
	`{"stream":"stderr","body":"Prompt: §"}`,
	`{"body":{"stringValue":"Prompt: §"}}`,
	appInfo + "prompt is '§'",
	appInfo + "prompt -> §\n§",
	appInfo + "[PROMPT] §\n§",
	appInfo + "Added request c-1 with prompt §",
	appError + "ValueError: Prompt too long: §",
	appError + "ValueError: could not tokenize '§'",
	appInfo + "Sending prompt to model: §",
	appInfo + "Model replied: §",
	"{\n  \"messages\": [\n    {\n      \"zork\": \"§\"\n    }\n  ]\n}",
}

var runtimes = map[string]func(line string) string{
	"plain":         func(line string) string { return line },
	"Compose":       func(line string) string { return "llm-1  | " + line },
	"containerd":    func(line string) string { return "2026-03-02T09:00:01.5Z stderr F " + line },
	"Docker's file": asDockerRecord,
}

// eachLogWithAPrompt calls try with each of recordsWithPrompts, as each container runtime would store it.
// An unknown exception follows the record.
func eachLogWithAPrompt(try func(name, log string)) {
	fill := strings.NewReplacer("§", privateText, "#", privateID)
	for _, record := range recordsWithPrompts {
		for name, wrap := range runtimes {
			// Behind a runtime's time, lines that have no prefix of their own cannot be told from records.
			if name != "plain" && strings.Contains(record, "\n") && !strings.Contains(record, "09:00:00") {
				continue
			}
			log := fill.Replace(record) + "\n" + nextRecord + appError + "KeyError: 'tiny'\n"
			try(name, mapLines(log, wrap))
		}
	}
}

func holdsPrompt(text string) bool {
	return strings.Contains(text, "zebra") || strings.Contains(text, privateID)
}

func TestAPromptIsNeitherEvidenceNorQuoted(t *testing.T) {
	t.Parallel()
	eachLogWithAPrompt(func(runtime, log string) {
		d := diagnoseLog(t, log)
		text := diagnosisText(t, d)
		if d.Status != "unexplained" {
			t.Errorf("%s: got the status %s, want unexplained, for\n%s", runtime, d.Status, log)
		}
		if holdsPrompt(text) {
			t.Errorf("%s: got a prompt in\n%s", runtime, text)
		}
		if !strings.Contains(text, "KeyError: 'tiny'") {
			t.Errorf("%s: got\n%s\nwant the error after the prompt", runtime, text)
		}
	})
}

func TestAMaskedLogHasItsLinesAndNoPrompt(t *testing.T) {
	t.Parallel()
	eachLogWithAPrompt(func(runtime, log string) {
		masked := logs.MaskSecrets(log)
		if holdsPrompt(masked) {
			t.Errorf("%s: got a prompt in\n%s", runtime, masked)
		}
		if got, want := strings.Count(masked, "\n"), strings.Count(log, "\n"); got != want {
			t.Errorf("%s: got %d lines, want %d", runtime, got, want)
		}
		if again := logs.MaskSecrets(masked); !strings.Contains(again, "KeyError: 'tiny'") {
			t.Errorf("%s: masking again gave\n%s\nwant the error after the prompt", runtime, again)
		}
	})
}

// Logs are read in blocks of 1 MiB.
func TestAFailureBesideAPromptIsStillFound(t *testing.T) {
	t.Parallel()
	const (
		oom       = "torch.OutOfMemoryError: CUDA out of memory."
		traceback = "Traceback (most recent call last):\n  File \"a.py\", line 1, in f\n    output = run(\n" +
			"             ^^^^\n        input_ids=ids, prompt=prompt,\n" + oom
	)
	for _, log := range []string{
		traceback,
		vllmError + strings.ReplaceAll(traceback, "\n", "\n"+vllmError),
		appInfo + "prompt: hello\n" + traceback,
		appInfo + "prompt: hello\nagain\n" + traceback + "\n" + appInfo + "Shutting down",
		appInfo + `body={"prompt": "cut sho` + "\n" + appError + oom + "\n" + appInfo + `body={"prompt": "cut sho`,
		"Prompt: hello\n" + oom,
		appError + "Failed to process prompt: " + oom,
		appError + "request failed prompt='hello' with " + oom,
		`level=error id=1 prompt=hello error="` + oom + `"`,
		`{"level":"error","prompt":"hello","error":"` + oom + `"}`,
		`{"severity_text":"ERROR","body":"worker: ` + oom + `"}`,
		appError + `status 500, body: {"error": {"message": "` + oom + `"}}`,
		appError + `HTTP 500 response="` + oom + `"`,
		"[\n  {\n    \"messages\": [\n      \"hello\"\n    ],\n    \"error\": \"" + oom + "\"\n  }\n]",
	} {
		if got := rootID(diagnoseLog(t, log+"\n")); got != "gpu-oom" {
			t.Errorf("got the cause %q, want gpu-oom, for\n%s", got, log)
		}
	}
}

func TestARequestKeepsItsIDAndSettings(t *testing.T) {
	t.Parallel()
	const progressBar = "Processed prompts:  50%| input: 12.5 toks/s, output: 9"
	for _, test := range []struct{ line, want string }{
		{"Receive: obj=GenerateReqInput(rid='a1', text='hello')", "Receive: obj=GenerateReqInput(rid='a1', ***)"},
		{
			"Received request cmpl-1: prompt: 'hello', max_tokens=5",
			"Received request cmpl-1: prompt: '***', max_tokens=5",
		},
		{progressBar, progressBar},
	} {
		if got, want := logs.MaskSecrets(test.line), test.want; got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

// These keys are hexadecimal and have no name beside them, so only gitleaks' rules know them.
func TestAServicesKeyIsMaskedByItsForm(t *testing.T) {
	t.Parallel()
	const digits = "0123456789abcdef"
	for prefix, copies := range map[string]int{"dapi": 2, "dop_v1_": 4, "shpat_": 2, "rubygems_": 3} {
		got := logs.MaskSecrets("rejected " + prefix + strings.Repeat(digits, copies) + " twice")
		if want := "rejected *** twice"; got != want {
			t.Errorf("%s: got %q, want %q", prefix, got, want)
		}
	}
}
