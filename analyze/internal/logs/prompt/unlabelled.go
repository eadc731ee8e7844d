package prompt

import (
	"bytes"
	"regexp"
	"strings"

	"github.com/kernelight/kernelight/analyze/internal/logs/logline"
)

// quotedText matches text in either kind of quotes. It has a space, unlike the name of a file or a setting.
const quotedText = `(?:'((?:[^'\\ ]|\\.|'\w)* (?:[^'\\]|\\.|'\w)*)'|"((?:[^"\\ ]|\\.)* (?:[^"\\]|\\.)*)")`

var promptIs = regexp.MustCompile(`(?i)\b(?:prompt|query|question|answer|completion) (?:is|was) ` + quotedText)

var aboutAToolCall = regexp.MustCompile(`\b[Tt]ool[ -](?:calls?|name)\b[^:'"]{0,80}: (.+)`)

// fromAParser matches a message whose prefix names the file of a tool-call or reasoning parser.
var fromAParser = regexp.MustCompile(`(?:DEBUG|INFO|WARNING) [\d :.-]*\[[\w/.]*` +
	`(?:_tool_parser|_reasoning_parser|_detector|parser_engine|harmony\w*)\.py:\d+\] ` +
	`(?:finding |got diff |[^:'"=]*(?:: |= ?|['"]))(.+)`)

// aboutTheParser matches a parser's own faults. What follows those is an exception's message or a parser's name.
var aboutTheParser = regexp.MustCompile(`\bError (?:in|trying|extracting) |[Ee]rror: .*tool[ _-]call[ _-]parser|` +
	`Failed to (?:import|load|read) |(?i:tool[ _-]calls? (?:parser|support|count|enabled))`)

// unlabelledPattern recognizes one way of writing a prompt or an answer without a field's name. It is tried only on a
// line that has its keyword.
type unlabelledPattern struct {
	keyword string
	// pattern has the private text in its groups. It does not apply to a line that matches except.
	pattern, except *regexp.Regexp
	// isAlwaysPrivate is set if the text never describes a failure, even after a word such as "failed".
	isAlwaysPrivate bool
	// isNumbers is set where the text has no words, and so cannot be taken for evidence.
	isNumbers bool
}

// unlabelledPatterns match a turn of a chat template, a list of token ids in a sentence, and the sentences in which the
// engines' parsers and tokenizers repeat what they were given.
var unlabelledPatterns = []unlabelledPattern{
	{keyword: "<", pattern: regexp.MustCompile(`(?:<\|(?:im_start|start_header_id|user|system|assistant|channel)\|>|` +
		`<｜(?:User|Assistant)｜>|<(?:start_of_turn|think|tool_call)>)([^'"].*)`)},
	{keyword: "：", pattern: regexp.MustCompile(`(?:提示词|用户输入|输入文本|模型输出|回答|回复)：(.+)`)},
	{keyword: "rompt ", pattern: regexp.MustCompile(`\b[Pp]rompt (?:#?\d+(?:/\d+)?|(?:for|from|of) ` +
		`[\w -]{1,60}): (\D.{8,})`)},
	{keyword: "[INST]", pattern: regexp.MustCompile(`\[INST\](.+)`)},
	{
		keyword:   "oken",
		isNumbers: true,
		pattern:   regexp.MustCompile(`(?i)token(?:s|[_ ]?ids?)? [\[(]+(\d[\d, \[\]]*\d|\d)[\])]`),
	},
	{keyword: " rejected for ", pattern: regexp.MustCompile(`\bToken (\d+) rejected for `)},
	{keyword: "Skipping text ", pattern: regexp.MustCompile(`Skipping text (.+)`)},
	{keyword: "Text ", pattern: regexp.MustCompile(`\bText (.+) is not a complete json`)},
	{keyword: "prompt ", pattern: regexp.MustCompile(`\bprompt (?:'(.{8,})'|"(.{8,})")`)},
	{keyword: "input ", pattern: regexp.MustCompile(`\b(?:for|on|with|user|the) input (?:'(.{8,})'|"(.{8,})")`)},
	{keyword: " is '", pattern: promptIs},
	{keyword: ` is "`, pattern: promptIs},
	{keyword: " was '", pattern: promptIs},
	{keyword: ` was "`, pattern: promptIs},
	{keyword: "rompt] ", pattern: regexp.MustCompile(`\[[Pp]rompt\] (\D.+)`)},
	{keyword: "ER] ", pattern: regexp.MustCompile(`\[(?:ANSWER|USER)\] (\D.+)`)},
	{keyword: "[RESPONSE] ", pattern: regexp.MustCompile(`\[RESPONSE\] (\D.+)`)},
	{keyword: "[ASSISTANT] ", pattern: regexp.MustCompile(`\[ASSISTANT\] (\D.+)`)},
	{
		keyword: "with prompt ", pattern: regexp.MustCompile(`\bwith prompt ([^'"].{7,}?)(?: failed\b|$)`),
		except: regexp.MustCompile(`with prompt (?:[\d(*=]|(?:len|length|size|tokens?|ids?|of \d+|logprobs|embed\w+|` +
			`cach\w+|lookup|adapter|template|longer|exceed\w+|too|failed)\b)`),
	},
	{
		keyword:         "okeniz",
		pattern:         regexp.MustCompile(`\b(?:[Dd]et|[Tt])okeniz(?:e|ing) ` + quotedText),
		isAlwaysPrivate: true,
	},
	{keyword: " parse ", pattern: regexp.MustCompile(`\b(?:to|not) parse ` + quotedText), isAlwaysPrivate: true},
	{keyword: "to parse '", pattern: regexp.MustCompile(`\bto parse '(.+)' as \w+`), isAlwaysPrivate: true},
	{keyword: "rguments", pattern: regexp.MustCompile(`\bArguments overlap mismatch\. (.+)`), isAlwaysPrivate: true},
	// A sentence about a tool call goes on, after its colon, with a part of that call.
	{keyword: "ool call", pattern: aboutAToolCall, except: aboutTheParser, isAlwaysPrivate: true},
	{keyword: "ool-call", pattern: aboutAToolCall, except: aboutTheParser, isAlwaysPrivate: true},
	{keyword: "ool name", pattern: aboutAToolCall, except: aboutTheParser, isAlwaysPrivate: true},
	// So does any message below the level of an error from one of the parsers, where the prefix names its file.
	{keyword: "_parser.py:", pattern: fromAParser, except: aboutTheParser, isAlwaysPrivate: true},
	{keyword: "parser_engine.py:", pattern: fromAParser, except: aboutTheParser, isAlwaysPrivate: true},
	{keyword: "_detector.py:", pattern: fromAParser, except: aboutTheParser, isAlwaysPrivate: true},
	{keyword: "harmony", pattern: fromAParser, except: aboutTheParser, isAlwaysPrivate: true},
}

// FindUnlabelled returns the prompts and answers in a line that have no field name, which Spans.Find misses. It is far
// slower, and is for lines that are about to be shown.
func FindUnlabelled(line string) (spans []Span) {
	for _, u := range unlabelledPatterns {
		if strings.Contains(line, u.keyword) {
			spans = append(spans, u.find(line)...)
		}
	}
	return spans
}

// IsInUnlabelled reports whether an offset of a line is inside a prompt or an answer that has no field name, so that
// the words there are not evidence. After a word such as "failed" the text may be the reason for the failure, and then
// it reports false.
func IsInUnlabelled(line []byte, offset int) bool {
	for _, u := range unlabelledPatterns {
		if u.isNumbers || !bytes.Contains(line[:offset], []byte(u.keyword)) {
			continue
		}
		for _, span := range u.find(string(line)) {
			isInside := offset >= span.Start && offset < span.End
			if isInside && (u.isAlwaysPrivate || !logline.MentionsFailure(line[:span.Start])) {
				return true
			}
		}
	}
	return false
}

// find returns the private text that the pattern matches in a line.
func (u unlabelledPattern) find(line string) (spans []Span) {
	for _, at := range u.pattern.FindAllStringSubmatchIndex(line, -1) {
		if u.except != nil && u.except.MatchString(line[:min(at[2]+maxExceptOverlap, len(line))]) {
			continue
		}
		for i := 2; i < len(at); i += 2 {
			if at[i] >= 0 {
				spans = append(spans, Span{Start: at[i], End: at[i+1]})
			}
		}
	}
	return spans
}

// maxExceptOverlap is how much of the private text an except pattern may read: a word, but not a sentence of the
// user's.
const maxExceptOverlap = 12
