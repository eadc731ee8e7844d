package prompt

import (
	"bytes"
	"regexp"
)

// maxStatus is more than the longest of HTTP's status lines.
const maxStatus = 48

// These tell a program's own words from a user's, after a name that may be followed by either.
var (
	// status is the whole of a reply that holds no answer.
	status = regexp.MustCompile(`^(?:(?i:ok|success)|[1-5]\d\d(?: OK|(?: [A-Z][a-z]+){1,4})?|` +
		`<\w*Response \[\d{3}[\w ]*\]>)\s*$`)
	// diagnostic is how a program begins to say what is wrong with an input or an output.
	diagnostic = regexp.MustCompile(`^(?:(?i:(?:expected|got|must|should|missing|unsupported|unexpected|invalid)` +
		`\b.{0,60}\b(?:tensors?|shapes?|dtypes?|dim(?:ension)?s?|(?:but|,) (?:got|found)|str|int|list|dict)\b|` +
		`expected [^,]{1,40}, (?:got|found) |(?:shape|size|dtype|type|dimension|device) (?:mismatch|[\[(]\d)|` +
		`(?:line|column|offset|position) \d+(?:$|[,:]| col))|` +
		`[\w./+-]+:? (?:fatal|error) *:|Segmentation fault|Bus error|Killed$|Aborted \(|Traceback \(most|` +
		`No such file|Permission denied|No space left|Broken pipe)`)
	// failedProgram says that the output which follows is a child process's.
	failedProgram = regexp.MustCompile(`(?i)\b(?:command|(?:sub)?process|worker|build|compil\w+|script|nvcc|ninja)\b` +
		`[^:]{0,120}\b(?:failed|exited|crashed|died|non-zero)\b`)
	ofModels = setOf(`model llm generated assistant chat completion raw`)

	// aboutAPrompt is a sentence that goes on, after its colon, with the prompt itself.
	aboutAPrompt = regexp.MustCompile(`(?i)\b(?:(?:prompt|input|query|message|text)s? (?:is |was )?too long|` +
		`(?:prompt|query|message|text)s? (?:sent )?to (?:the )?(?:model|llm|engine|server|backend))$`)
	// lengthAccount gives the figures of a prompt that does not fit.
	lengthAccount = regexp.MustCompile(`^(?i:\(?\d[\d,]*(?:$|\)| ?[>/(]| (?:input |prompt )?(?:tok|char|exceed|vs))|` +
		`(?:the |your |this )?(?:max|limit|len|got|requested|exceed|context|model|prompt|input|total|tokens|num_)` +
		`\D{0,60}\d{3})`)
)

// isExceptionOfParser reports whether a parser's sentence goes on with an exception's message, and not an answer.
func isExceptionOfParser(sentence []byte) bool { return bytes.Contains(sentence, []byte("Error in ")) }
