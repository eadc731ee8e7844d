package prompt

import (
	"bytes"
	"regexp"
)

// maxStatusSize is more than the longest status line of HTTP.
const maxStatusSize = 48

// These tell a program's own words from a user's, after a name that may be followed by either.
var (
	// harmlessStatus matches a whole reply that is only a status, and so holds no answer.
	harmlessStatus = regexp.MustCompile(`^(?:(?i:ok|success)|[1-5]\d\d(?: OK|(?: [A-Z][a-z]+){1,4})?|` +
		`<\w*Response \[\d{3}[\w ]*\]>)\s*$`)
	// diagnostic matches how a program begins to say what is wrong with an input or an output.
	diagnostic = regexp.MustCompile(`^(?:(?i:(?:expected|got|must|should|missing|unsupported|unexpected|invalid)` +
		`\b.{0,60}\b(?:tensors?|shapes?|dtypes?|dim(?:ension)?s?|(?:but|,) (?:got|found)|str|int|list|dict)\b|` +
		`expected [^,]{1,40}, (?:got|found) |(?:shape|size|dtype|type|dimension|device) (?:mismatch|[\[(]\d)|` +
		`(?:line|column|offset|position) \d+(?:$|[,:]| col))|` +
		`[\w./+-]+:? (?:fatal|error) *:|Segmentation fault|Bus error|Killed$|Aborted \(|Traceback \(most|` +
		`No such file|Permission denied|No space left|Broken pipe)`)
	// failedProgram matches a sentence which says that the output that follows is a child process's.
	failedProgram = regexp.MustCompile(`(?i)\b(?:command|(?:sub)?process|worker|build|compil\w+|script|nvcc|ninja)\b` +
		`[^:]{0,120}\b(?:failed|exited|crashed|died|non-zero)\b`)
	// modelQualifiers are the words after which "output" is a model's, and not a child process's.
	modelQualifiers = setOf(`model llm generated assistant chat completion raw`)

	// aboutAPrompt matches a sentence that goes on, after its colon, with the prompt itself.
	aboutAPrompt = regexp.MustCompile(`(?i)\b(?:(?:prompt|input|query|message|text)s? (?:is |was )?too long|` +
		`(?:prompt|query|message|text)s? (?:sent )?to (?:the )?(?:model|llm|engine|server|backend))$`)
	// lengthDescription matches the token counts of a prompt that does not fit.
	lengthDescription = regexp.MustCompile(
		`^(?i:\(?\d[\d,]*(?:$|\)| ?[>/(]| (?:input |prompt )?(?:tok|char|exceed|vs))|` +
			`(?:the |your |this )?(?:max|limit|len|got|requested|exceed|context|model|prompt|input|total|tokens|num_)` +
			`\D{0,60}\d{3})`,
	)
)

// isParserException reports whether a parser's sentence goes on with an exception's message, and not an answer.
func isParserException(sentence []byte) bool { return bytes.Contains(sentence, []byte("Error in ")) }
