package logs_test

import (
	"strings"
	"testing"

	"github.com/kernelight/kernelight/analyze/internal/logs"
)

const deviceFull = "torch.OutOfMemoryError: CUDA out of memory."

// openValues are prompts and answers whose end nothing marks, so the lines after them may be part of them.
var openValues = []string{"Prompt: hello there", "Response: it is sunny", "Received request c-1: prompt: 'cut off"}

func TestABareErrorAfterAnOpenValueIsTheCause(t *testing.T) {
	t.Parallel()
	for _, value := range openValues {
		for _, after := range []string{"", appInfo + "Shutting down\n"} {
			for line, want := range map[string]string{
				deviceFull: "gpu-oom", "CUDA error: an illegal memory access was encountered": "cuda-illegal-access",
			} {
				log := vllmInfo + value + "\n" + line + "\n" + after
				if got := rootID(diagnoseLog(t, log)); got != want {
					t.Errorf("got the cause %q, want %s, for\n%s", got, want, log)
				}
			}
		}
	}
}

func TestAStatusIsNoOpenValue(t *testing.T) {
	t.Parallel()
	for _, status := range []string{"ok", "200 OK", "<Response [200]>", "503 Service Unavailable"} {
		log := vllmInfo + "Response: " + status + "\n" + deviceFull + "\n" + nextRecord
		if got := rootID(diagnoseLog(t, log)); got != "gpu-oom" {
			t.Errorf("got the cause %q, want gpu-oom, for\n%s", got, log)
		}
	}
}

func TestALineThatMayBeAFailureOrPartOfAPromptIsNotHealthy(t *testing.T) {
	t.Parallel()
	for _, copies := range []int{1, 40_000} { // The longer log has several blocks.
		for _, value := range openValues {
			for _, line := range []string{"RuntimeError: zebra", "zebra bind: Address already in use"} {
				d := diagnoseLog(t, strings.Repeat(nextRecord, copies)+vllmInfo+value+"\nmore\n"+line+"\n"+nextRecord)
				if d.Status != "incomplete" {
					t.Errorf("%s, %s: got the status %s, want incomplete", value, line, d.Status)
				}
				if got := findingIDs(d); got != logs.MaskedError {
					t.Fatalf("%s, %s: got the findings %v, want masked-error", value, line, got)
				}
				if got, want := d.Findings[0].Evidence[0].Line, int64(copies+3); got != want {
					t.Errorf("%s, %s: got line %d, want %d", value, line, got, want)
				}
				if text := diagnosisText(t, d); holdsPrompt(text) {
					t.Errorf("got a prompt in\n%s", text)
				}
			}
		}
	}
}

func TestAnErrorBelowAPromptInOneJSONStringIsNotHealthy(t *testing.T) {
	t.Parallel()
	log := `{"textPayload":"Prompt: hello\n` + deviceFull + `"}` + "\n"
	if got := diagnoseLog(t, log).Status; got != "incomplete" {
		t.Errorf("got the status %s, want incomplete", got)
	}
}

func TestAPromptWhoseEndIsKnownLeavesALogHealthy(t *testing.T) {
	t.Parallel()
	for _, record := range []string{
		appInfo + "prompt: hello\nand good morning",
		appInfo + "prompt: 'why\n" + deviceFull + "', n=1",
		vllmInfo + "Model output: see\n" + vllmInfo + deviceFull,
		`{"level":"info","text":"` + deviceFull + `"}`,
		sglangInfo + "Parsed value '" + deviceFull + "' of parameter 'a' is not a float in tool 'f'",
	} {
		if got := diagnoseLog(t, record+"\n"+nextRecord).Status; got != "healthy" {
			t.Errorf("got the status %s, want healthy, for\n%s", got, record)
		}
	}
}

func TestALineInALogCollectorsRecordIsRead(t *testing.T) {
	t.Parallel()
	for _, record := range []string{
		`{"textPayload":"§"}`,
		`{"jsonPayload":{"message":"§"},"resource":{"type":"k8s_container"}}`,
		"[\n {\n  \"textPayload\": \"Prompt: hi\"\n },\n {\n  \"textPayload\": \"§\"\n }\n]",
		`{"stream":"stderr","Body":"§"}`,
		`{"labels":{"pod":"a"},"text":"§","stream":"stdout"}`,
		`{"content":"§","level":"error"}`,
		"{\n \"output\": \"§\",\n \"severity\": \"ERROR\"\n}",
		`{"resourceLogs":[{"scopeLogs":[{"logRecords":[{"body":{"stringValue":"§"}}]}]}]}`,
		`{"msg":"Prompt: hello there","log":"x","error":"§"}`,
	} {
		log := strings.ReplaceAll(record, "§", deviceFull) + "\n"
		if got := rootID(diagnoseLog(t, log)); got != "gpu-oom" {
			t.Errorf("got the cause %q, want gpu-oom, for\n%s", got, log)
		}
	}
	if got := diagnoseLog(t, `{"stream":"stderr","text":"KeyError: 'tiny'"}`+"\n").Status; got != "unexplained" {
		t.Errorf("got the status %s for an unknown exception, want unexplained", got)
	}
}

func TestAnErrorKeepsItsMessage(t *testing.T) {
	t.Parallel()
	for _, message := range []string{
		"ValueError: Invalid input: expected a tensor of shape [4, 128] but got [4, 64]",
		"RuntimeError: Error in output: shape mismatch at layer 12",
		"RuntimeError: Command failed with output: nvcc fatal : Unsupported gpu architecture 'compute_120'",
		"RuntimeError: Worker failed. Output: Segmentation fault in libfoo.so",
		"RuntimeError: Build failed. Output: ninja stopped",
		"RuntimeError: Expected input: torch.bfloat16, weight: torch.float16",
		"ValueError: prompt is too long: 210000 tokens > 200000 maximum",
		"ValueError: Prompt too long: maximum context length is 4096",
		"ValueError: request with prompt length 5000 exceeds max_seq_len",
		"KeyError: invalid tool call parser: zork (chose from hermes)",
		"Error trying to handle streaming tool call: list index out of range",
		"Error in detect_and_parse: list index out of range",
		"ValueError: Failed to parse 'config.json'",
	} {
		if got := logs.MaskSecrets(vllmError + message); got != vllmError+message {
			t.Errorf("got  %s\nwant %s", got, vllmError+message)
		}
	}
}
