package prompt

import (
	"bytes"
	"regexp"
	"strings"
)

var (
	// harmlessValue matches a null, a boolean, a count, a path or a tensor's shape.
	harmlessValue = regexp.MustCompile(`^(?:(?:None|null|nil|<nil>|(?i:true|false)|-)` +
		`(?:$|[,;)}\]\r]|\.$| \w+=)|` +
		`\d{1,7}(?:\.\d+)?(?:$|[,;)}\]%\r]|\.$| ?(?:tok|ms|s\b|[KMG]i?B|bytes|chars|req)| +[\w-]+[=:]| \|)|` +
		`\.?/[\w./-]+(?:$|[,\r])|torch\.(?:Size\(|b?float|u?int|bool)|Tensor\(shape|\[\]|\{\})`)
	// harmlessStarts holds the first letters of the words that harmlessValue matches, so that a sentence need not be
	// tried against it.
	harmlessStarts = setOf(`Non nul nil Tru tru Fal fal tor Ten`)
	// sentence matches three words, or a script that has no spaces. It does not match a request line such as POST /v1.
	sentence   = regexp.MustCompile(`^[\\"']*(?:[A-Za-z][a-z',]* [\w',]+ \w|[^\x00-\x7f])`)
	numberList = regexp.MustCompile(`^\d+(?:(?:, | )\d|,\d+,\d+,)`)
	// errorReply matches a server's refusal in JSON. What that echoes of the request is found field by field.
	errorReply = regexp.MustCompile(`^b?[\\"']*\{ ?[\\"']+(?:(?:error|detail)[\\"']+: ?[^n ]|` +
		`(?:object|type)[\\"']+: ?[\\"']+error|message[\\"']+:.*(?:Error|[\\"']code[\\"']))`)
	// errorText matches the start of an exception's message or of a server's refusal.
	errorText = regexp.MustCompile(`^b?[\\"']*(?:[\w.]*(?:Error|Exception)\b|\[Errno |[45]\d\d\b|<html|HTTP|` +
		`(?:CUDA|HIP|NPU|NCCL|HCCL) (?:out|error|function)|(?i:connection (?:refused|reset|closed|error|aborted)|` +
		`cannot connect|server disconnected|(?:request |read )?timed? ?out|internal server|bad (?:gateway|request)|` +
		`service unavailable|gateway time|upstream |no healthy|engine|expecting value|this model's|` +
		`the (?:model|input) |(?:prompt|input) (?:is too|length)|context (?:deadline|length|canceled)|out of memory))`)
	failureWords = strings.Split("fail,error,exception,could not,cannot,unable,invalid", ",")
	// replyQualifiers are the words after which "body" or "output" means a request's or a model's, even at the end of a
	// sentence.
	replyQualifiers = setOf(`request req response resp http json raw full final generated model llm chat assistant
		messages completion stream streaming got received sending sent with parse decode server api new the`)
)

// isPrivate reports whether a field's value is a prompt or an answer, and so must be masked.
func (f *finder) isPrivate(v field) bool {
	value := f.text[v.value:min(v.value+maxLookSize, f.line.End)]
	isBracketed := v.opener >= 0 && !isQuote(f.text[v.opener])
	switch v.kind {
	case tokenIDs:
		return isBracketed || isUnbracketedTokenIDs(v, value)
	case object:
		return v.opener >= 0 && (isBracketed || v.is("json")) && !isErrorReply(value)
	case speaker:
		if !v.isAlone && !v.follows(replyQualifiers) || isErrorReply(value) {
			return false
		}
		return isBracketed || sentence.Match(value) && !f.isErrorDescription(v, value)
	case enclosedText:
		return v.opener >= 0 || v.is("arguments") && len(value) > 0 && v.follows(toolCallQualifiers)
	case quotedProse:
		isProse := v.opener >= 0 && !isBracketed && sentence.Match(value)
		return isProse && (!errorText.Match(value) || !f.followsFailure(v))
	case sentenceEnd:
		if !aboutAPrompt.Match(f.textBefore(v)) || lengthDescription.Match(value) {
			return false
		}
	case parserEcho:
		return len(value) > 0 && !isParserException(f.textBefore(v))
	case reply:
		if v.opener < 0 && len(value) <= maxStatusSize && harmlessStatus.Match(value) {
			return false
		}
	}
	if (v.opener < 0 || isBracketed) && isHarmless(value) {
		return false
	}
	if v.kind == reply && v.opener < 0 && !v.isAlone && !v.follows(replyQualifiers) {
		return false
	}
	return !f.isErrorDescription(v, value)
}

var (
	tokenQualifiers    = setOf(`token`)
	toolCallQualifiers = setOf(`old new cur current call tool`)
)

// isUnbracketedTokenIDs reports whether a value without brackets holds token ids, and not a count of tokens.
func isUnbracketedTokenIDs(v field, value []byte) bool {
	switch {
	case len(value) == 0:
		return false
	case v.is("ids") && !isLetter(value[0]) && value[0] != '-':
		return true
	}
	isOneID := v.is("id") && v.follows(tokenQualifiers)
	return isDigit(value[0]) && (isOneID || numberList.Match(value))
}

// isHarmless reports whether a value cannot be a prompt, because it is a null, a number or the like.
func isHarmless(value []byte) bool {
	if len(value) == 0 || isLetter(value[0]) && !harmlessStarts[string(value[:min(len(value), 3)])] {
		return false
	}
	return harmlessValue.Match(value)
}

// isErrorReply reports whether a value is a server's error reply in JSON.
func isErrorReply(value []byte) bool {
	const maxOpenerSize = len(`b\\\"{`)
	return bytes.IndexByte(value[:min(len(value), maxOpenerSize)], '{') >= 0 && errorReply.Match(value)
}

// isErrorDescription reports whether a value says what went wrong, as in "Failed to process prompt: CUDA out of
// memory".
func (f *finder) isErrorDescription(v field, value []byte) bool {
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
	if v.is("output") && f.followsFailure(v) && !v.follows(modelQualifiers) && failedProgram.Match(f.textBefore(v)) {
		return true
	}
	mayBeMessage := v.opener < 0 || v.kind == reply || bytes.HasPrefix(value, []byte("[Errno "))
	return mayBeMessage && f.followsFailure(v) && errorText.Match(value)
}

// textBefore returns the part of a field's line that comes before its separator, up to maxLookSize bytes.
func (f *finder) textBefore(v field) []byte {
	return f.text[max(f.line.Start, v.separator-maxLookSize):v.separator]
}

// followsFailure reports whether a word of failure, or an HTTP status from 400 up, comes before a field.
func (f *finder) followsFailure(v field) bool {
	before := f.textBefore(v)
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
