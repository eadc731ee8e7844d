package prompt

import (
	"bytes"
	"regexp"
	"strings"

	"github.com/kernelight/kernelight/internal/redact"
)

// field is a name that may be followed by a prompt or an answer.
type field struct {
	name
	sign  int // the offset of its : or =
	value int // the offset of its value
	// opener is the offset of the quote or bracket that the value opens with, or -1.
	opener int
}

// maxLook is how much of a line's start, or of a value's, is read to judge it.
const maxLook = 256

// takeField hides the value after a : or =, if it is a prompt or an answer. It returns where the search goes on.
func (f *finder) takeField(nameEnd, sign int) int {
	v := field{name: nameBefore(f.text[:nameEnd]), sign: sign}
	if v.kind == ordinary || isModulePath(f.text[:nameEnd]) {
		return sign
	}
	v.isQuoted = isQuote(f.text[nameEnd]) || f.text[nameEnd] == '\\'
	f.moveTo(sign)
	v.value = sign + 1
	if v.value < f.line.End && (f.text[v.value] == ':' || f.text[v.value] == '=') { // It is :: or ==.
		return sign
	}
	for v.value < f.line.End && (f.text[v.value] == ' ' || f.text[v.value] == '\t') {
		v.value++
	}
	v.opener = f.openerAt(v.value)
	if !f.isPrivate(v) || f.isSourceCode(sign) {
		return sign
	}
	wrapper := notAnEnvelope
	if v.isQuoted {
		wrapper = f.envelopeOf(v)
	}
	switch {
	case wrapper == logEnvelope:
		return sign
	case wrapper == possibleEnvelope:
		end := f.takeQuoted(v)
		f.doubt(Span{Start: v.opener + 1, End: min(end, f.line.End)})
		return end
	case v.is("value"):
		return f.takeEcho(v)
	case v.opener < 0:
		return f.takeUnquoted(v)
	case isQuote(f.text[v.opener]):
		return f.takeQuoted(v)
	}
	return f.takeBracketed(v)
}

func isQuote(c byte) bool { return c == '"' || c == '\'' }

// openerAt allows for what may come before a quote or a bracket: an escape, the b of b'…', or the name of a class.
func (f *finder) openerAt(value int) int {
	const maxClassName = 64
	at := value
	for at < f.line.End && at-value < maxClassName && isWordByte(f.text[at]) {
		at++
	}
	if at > value && at < f.line.End && f.text[at] == '(' {
		return at
	}
	if at > value && string(f.text[value:at]) != "b" {
		return -1
	}
	for at < f.line.End && f.text[at] == '\\' {
		at++
	}
	if at < f.line.End && (isQuote(f.text[at]) || f.text[at] == '[' || f.text[at] == '{' || f.text[at] == '(') {
		return at
	}
	return -1
}

var (
	// harmlessValue is nothing, a count, a path or a tensor's shape.
	harmlessValue = regexp.MustCompile(`^(?:(?:None|null|nil|<nil>|(?i:true|false)|-)` +
		`(?:$|[,;)}\]\r]|\.$| \w+=)|` +
		`\d{1,7}(?:\.\d+)?(?:$|[,;)}\]%\r]|\.$| ?(?:tok|ms|s\b|[KMG]i?B|bytes|chars|req)| +[\w-]+[=:]| \|)|` +
		`\.?/[\w./-]+(?:$|[,\r])|torch\.(?:Size\(|b?float|u?int|bool)|Tensor\(shape|\[\]|\{\})`)
	// harmlessStarts spares a sentence the pattern.
	harmlessStarts = setOf(`Non nul nil Tru tru Fal fal tor Ten`)
	// sentence is three words, or a script that has no spaces. It is not a request line such as POST /v1.
	sentence   = regexp.MustCompile(`^[\\"']*(?:[A-Za-z][a-z',]* [\w',]+ \w|[^\x00-\x7f])`)
	numberList = regexp.MustCompile(`^\d+(?:(?:, | )\d|,\d+,\d+,)`)
	// errorReply is a server's refusal in JSON. What it echoes of the request is found field by field.
	errorReply = regexp.MustCompile(`^b?[\\"']*\{ ?[\\"']+(?:(?:error|detail)[\\"']+: ?[^n ]|` +
		`(?:object|type)[\\"']+: ?[\\"']+error|message[\\"']+:.*(?:Error|[\\"']code[\\"']))`)
	// errorText is how the message of an exception, or of a server's refusal, begins.
	errorText = regexp.MustCompile(`^b?[\\"']*(?:[\w.]*(?:Error|Exception)\b|\[Errno |[45]\d\d\b|<html|HTTP|` +
		`(?:CUDA|HIP|NPU|NCCL|HCCL) (?:out|error|function)|(?i:connection (?:refused|reset|closed|error|aborted)|` +
		`cannot connect|server disconnected|(?:request |read )?timed? ?out|internal server|bad (?:gateway|request)|` +
		`service unavailable|gateway time|upstream |no healthy|engine|expecting value|this model's|` +
		`the (?:model|input) |(?:prompt|input) (?:is too|length)|context (?:deadline|length|canceled)|out of memory))`)
	failureWords = strings.Split("fail,error,exception,could not,cannot,unable,invalid", ",")
	// replyQualifiers make a body or an output a request's or a model's, where a sentence ends with it.
	replyQualifiers = setOf(`request req response resp http json raw full final generated model llm chat assistant
		messages completion stream streaming got received sending sent with parse decode server api new the`)
)

// isPrivate reports whether a field's value is to be hidden.
func (f *finder) isPrivate(v field) bool {
	value := f.text[v.value:min(v.value+maxLook, f.line.End)]
	isBracketed := v.opener >= 0 && !isQuote(f.text[v.opener])
	switch v.kind {
	case tokenIDs:
		isOneID := v.is("id") && v.follows(generatedToken) && len(value) > 0 && isDigit(value[0])
		return isBracketed || isOneID || v.is("ids") && len(value) > 0 && !isLetter(value[0]) && value[0] != '-' ||
			len(value) > 0 && isDigit(value[0]) && numberList.Match(value)
	case object:
		return v.opener >= 0 && (isBracketed || v.is("json")) && !isErrorReply(value)
	case speaker:
		return (v.isAlone || v.follows(replyQualifiers)) && !isErrorReply(value) &&
			(isBracketed || sentence.Match(value) && !f.isErrorAccount(v, value))
	case enclosedText:
		return v.opener >= 0 || v.is("arguments") && len(value) > 0 && v.follows(ofToolCalls)
	case quotedProse:
		isProse := v.opener >= 0 && !isBracketed && sentence.Match(value)
		return isProse && (!errorText.Match(value) || !f.followsFailure(v))
	case sentenceEnd:
		if !aboutAPrompt.Match(f.before(v)) || lengthAccount.Match(value) {
			return false
		}
	case parserEcho:
		return len(value) > 0 && !isExceptionOfParser(f.before(v))
	case reply:
		if v.opener < 0 && len(value) <= maxStatus && status.Match(value) {
			return false
		}
	}
	if (v.opener < 0 || isBracketed) && isHarmless(value) {
		return false
	}
	if v.kind == reply && v.opener < 0 && !v.isAlone && !v.follows(replyQualifiers) {
		return false
	}
	return !f.isErrorAccount(v, value)
}

var (
	generatedToken = setOf(`token`)
	ofToolCalls    = setOf(`old new cur current call tool`)
)

func isHarmless(value []byte) bool {
	if len(value) == 0 || isLetter(value[0]) && !harmlessStarts[string(value[:min(len(value), 3)])] {
		return false
	}
	return harmlessValue.Match(value)
}

func isErrorReply(value []byte) bool {
	const maxLead = len(`b\\\"{`)
	return bytes.IndexByte(value[:min(len(value), maxLead)], '{') >= 0 && errorReply.Match(value)
}

// isErrorAccount reports whether a value says what went wrong, as in "Failed to process prompt: CUDA out of memory".
func (f *finder) isErrorAccount(v field, value []byte) bool {
	mayBeReply := v.kind == reply || v.is("text") || v.is("content")
	if mayBeReply && v.opener >= 0 && isErrorReply(value) {
		return true
	}
	if v.isQuoted {
		return v.kind == reply && f.followsFailure(v) && errorText.Match(value)
	}
	if v.opener < 0 && f.followsFailure(v) && diagnostic.Match(value) {
		return true
	}
	if v.is("output") && f.followsFailure(v) && !v.follows(ofModels) && failedProgram.Match(f.before(v)) {
		return true
	}
	return (v.opener < 0 || v.kind == reply || bytes.HasPrefix(value, []byte("[Errno "))) &&
		f.followsFailure(v) && errorText.Match(value)
}

// before returns the part of a field's line that leads up to its sign.
func (f *finder) before(v field) []byte { return f.text[max(f.line.Start, v.sign-maxLook):v.sign] }

// followsFailure reports whether a word of failure, or an HTTP status from 400 up, comes before a field.
func (f *finder) followsFailure(v field) bool {
	before := f.before(v)
	for i := 0; i+1 < len(before); i++ {
		if !isLetter(before[i]) || !isLetter(before[i+1]) {
			continue
		}
		for _, word := range failureWords {
			if before[i]|0x20 == word[0] && bytes.EqualFold(before[i:min(i+len(word), len(before))], []byte(word)) {
				return true
			}
		}
	}
	for i := 1; i+3 < len(before); i++ {
		isStatus := (before[i] == '4' || before[i] == '5') && isDigit(before[i+1]) && isDigit(before[i+2])
		if isStatus && !isDigit(before[i+3]) && strings.IndexByte(" =:(", before[i-1]) >= 0 {
			return true
		}
	}
	return false
}

// takeEcho hides what Pydantic repeats of an invalid input. It cuts out the middle, so the quotes do not pair up.
func (f *finder) takeEcho(v field) int {
	end := bytes.Index(f.text[v.value:f.line.End], []byte(", input_type="))
	if end < 0 {
		return f.takeBare(v, v.value)
	}
	f.hide(v.value, v.value+end)
	return v.value + end
}

var (
	// logfmtValue is one word, before the next field.
	logfmtValue = regexp.MustCompile(`^(\S*) [\w.]+=`)
	logfmtField = regexp.MustCompile(`(?:^| )\w+=\S+ .*=$`)
	jsonScalar  = regexp.MustCompile(`^([\w.+-]+)(?:[,}]|\r?$)`)
)

// takeUnquoted hides one word where the line's format shows that the value is no more, and otherwise all the rest.
func (f *finder) takeUnquoted(v field) int {
	value := f.text[v.value:min(v.value+maxLook, f.line.End)]
	var found [][]byte
	if v.isQuoted {
		found = jsonScalar.FindSubmatch(value)
	} else if f.text[v.sign] == '=' && logfmtValue.Match(value) &&
		logfmtField.Match(f.text[max(f.line.Start, v.sign-maxLook):v.value]) {
		found = logfmtValue.FindSubmatch(value)
	}
	if found == nil {
		return f.takeBare(v, v.value)
	}
	f.hide(v.value, v.value+len(found[1]))
	return v.value + len(found[1])
}

// takeBare hides a value whose end nothing marks: the rest of its line, and the lines that continue it.
func (f *finder) takeBare(v field, start int) int {
	end := f.stringEnd(v.sign)
	if end < start {
		end = f.continuationEnd(v)
		f.doubtLines(v, end)
	} else if lineBreak := bytes.Index(f.text[start:end], []byte(`\n`)); lineBreak >= 0 {
		f.doubt(Span{Start: start + lineBreak + len(`\n`), End: end})
	}
	f.hide(start, end)
	return end
}

func (f *finder) takeQuoted(v field) int {
	q := quote{mark: f.text[v.opener], escapes: v.opener - v.value - bytes.Count(f.text[v.value:v.opener], []byte("b"))}
	start := v.opener + 1
	closer := q.closerIn(f.text[:f.line.End], start)
	for closer >= 0 && bytes.HasPrefix(f.text[closer+1:f.line.End], append([]byte(elision), f.text[v.value:start]...)) {
		closer = q.closerIn(f.text[:f.line.End], closer+1+len(elision)+start-v.value)
	}
	if closer < 0 && f.stringEnd(v.sign) < 0 {
		closer = f.closerBelow(v, q)
		if closer >= 0 && !endsValue(f.text[closer+1:f.next('\n', closer)]) {
			f.doubtLines(v, closer)
		}
	}
	if closer < 0 {
		return f.takeBare(v, start)
	}
	f.hide(start, closer-q.escapes)
	return closer + 1
}

// elision is what SGLang puts between the two ends of a long text or list.
const elision = " ... "

func (f *finder) takeBracketed(v field) int {
	start := v.opener + 1
	closer := -1
	if !isLeftOpen(f.text[start:f.line.End]) {
		closer = bracketEnd(f.text[:f.line.End], v.opener)
	}
	for closer >= 0 && bytes.HasPrefix(f.text[closer+1:f.line.End], []byte(elision+"[")) {
		closer = bracketEnd(f.text[:f.line.End], closer+1+len(elision))
	}
	// Text without quotes may begin with a bracket too, as in "prompt: [urgent] call me".
	isText := v.kind == userText || v.kind == reply
	mayBeProse := isText && !v.isQuoted && start < f.line.End && isWordByte(f.text[start])
	if closer < 0 || mayBeProse && !endsValue(f.text[closer+1:f.line.End]) {
		return f.takeBare(v, start)
	}
	mayHaveID := v.kind != userText && v.kind != enclosedText
	if mayHaveID && bytes.Contains(f.text[start:min(start+maxIDName, closer)], []byte("id")) {
		start += len(leadingID.Find(f.text[start:min(start+maxLook, closer)]))
	}
	f.hide(start, closer)
	return closer + 1
}

const maxIDName = len(`\"request_id`)

// leadingID is a request's id at the start of an object. It is kept, so that the request can be followed.
var leadingID = regexp.MustCompile(`^\\*["']?(?:rid|id|request_id)\\*["']?[=:] ?\\*["'][\w.-]{1,80}\\*["'], ?`)

// isLeftOpen reports whether a value in brackets was masked up to the end of an earlier part of the log.
// How deep its brackets were there is no longer known.
func isLeftOpen(inside []byte) bool {
	rest, isMasked := bytes.CutPrefix(inside, []byte(redact.Masked))
	return isMasked && (len(rest) == 0 || !isCloser(rest[0]))
}
