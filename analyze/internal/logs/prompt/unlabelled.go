package prompt

import (
	"bytes"
	"regexp"
	"strings"

	"github.com/kernelight/kernelight/analyze/internal/logs/record"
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

// wording is one way of writing a prompt or an answer. It is tried only on a line that has its clue.
type wording struct {
	clue string
	// pattern has the private text in its groups. It does not count in a line that matches except.
	pattern, except *regexp.Regexp
	// isEcho is set where the text is never the account of a failure, even after a word such as "failed".
	isEcho bool
	// isNumbers is set where the text has no words, and so cannot be taken for evidence.
	isNumbers bool
}

// unlabelled matches what gives a prompt or an answer away without a field's name: a chat template's turn, a list of
// token ids in a sentence, and the sentences in which the engines' parsers and tokenizers repeat what they were given.
var unlabelled = []wording{
	{clue: "<", pattern: regexp.MustCompile(`(?:<\|(?:im_start|start_header_id|user|system|assistant|channel)\|>|` +
		`<｜(?:User|Assistant)｜>|<(?:start_of_turn|think|tool_call)>)([^'"].*)`)},
	{clue: "：", pattern: regexp.MustCompile(`(?:提示词|用户输入|输入文本|模型输出|回答|回复)：(.+)`)},
	{clue: "rompt ", pattern: regexp.MustCompile(`\b[Pp]rompt (?:#?\d+(?:/\d+)?|(?:for|from|of) ` +
		`[\w -]{1,60}): (\D.{8,})`)},
	{clue: "[INST]", pattern: regexp.MustCompile(`\[INST\](.+)`)},
	{
		clue:      "oken",
		isNumbers: true,
		pattern:   regexp.MustCompile(`(?i)token(?:s|[_ ]?ids?)? [\[(]+(\d[\d, \[\]]*\d|\d)[\])]`),
	},
	{clue: " rejected for ", pattern: regexp.MustCompile(`\bToken (\d+) rejected for `)},
	{clue: "Skipping text ", pattern: regexp.MustCompile(`Skipping text (.+)`)},
	{clue: "Text ", pattern: regexp.MustCompile(`\bText (.+) is not a complete json`)},
	{clue: "prompt ", pattern: regexp.MustCompile(`\bprompt (?:'(.{8,})'|"(.{8,})")`)},
	{clue: "input ", pattern: regexp.MustCompile(`\b(?:for|on|with|user|the) input (?:'(.{8,})'|"(.{8,})")`)},
	{clue: " is '", pattern: promptIs},
	{clue: ` is "`, pattern: promptIs},
	{clue: " was '", pattern: promptIs},
	{clue: ` was "`, pattern: promptIs},
	{clue: "rompt] ", pattern: regexp.MustCompile(`\[[Pp]rompt\] (\D.+)`)},
	{clue: "ER] ", pattern: regexp.MustCompile(`\[(?:ANSWER|USER)\] (\D.+)`)},
	{clue: "[RESPONSE] ", pattern: regexp.MustCompile(`\[RESPONSE\] (\D.+)`)},
	{clue: "[ASSISTANT] ", pattern: regexp.MustCompile(`\[ASSISTANT\] (\D.+)`)},
	{
		clue: "with prompt ", pattern: regexp.MustCompile(`\bwith prompt ([^'"].{7,}?)(?: failed\b|$)`),
		except: regexp.MustCompile(`with prompt (?:[\d(*=]|(?:len|length|size|tokens?|ids?|of \d+|logprobs|embed\w+|` +
			`cach\w+|lookup|adapter|template|longer|exceed\w+|too|failed)\b)`),
	},
	{clue: "okeniz", pattern: regexp.MustCompile(`\b(?:[Dd]et|[Tt])okeniz(?:e|ing) ` + quotedText), isEcho: true},
	{clue: " parse ", pattern: regexp.MustCompile(`\b(?:to|not) parse ` + quotedText), isEcho: true},
	{clue: "to parse '", pattern: regexp.MustCompile(`\bto parse '(.+)' as \w+`), isEcho: true},
	{clue: "rguments", pattern: regexp.MustCompile(`\bArguments overlap mismatch\. (.+)`), isEcho: true},
	// A sentence about a tool call goes on, after its colon, with a part of that call.
	{clue: "ool call", pattern: aboutAToolCall, except: aboutTheParser, isEcho: true},
	{clue: "ool-call", pattern: aboutAToolCall, except: aboutTheParser, isEcho: true},
	{clue: "ool name", pattern: aboutAToolCall, except: aboutTheParser, isEcho: true},
	// So does any message below the level of an error from one of the parsers, where the prefix names its file.
	{clue: "_parser.py:", pattern: fromAParser, except: aboutTheParser, isEcho: true},
	{clue: "parser_engine.py:", pattern: fromAParser, except: aboutTheParser, isEcho: true},
	{clue: "_detector.py:", pattern: fromAParser, except: aboutTheParser, isEcho: true},
	{clue: "harmony", pattern: fromAParser, except: aboutTheParser, isEcho: true},
}

// FindUnlabelled returns the prompts and answers in a line that Find leaves. It is far slower, and is for lines that
// are about to be shown.
func FindUnlabelled(line string) (spans []Span) {
	for _, u := range unlabelled {
		if strings.Contains(line, u.clue) {
			spans = append(spans, u.find(line)...)
		}
	}
	return spans
}

// IsInUnlabelled reports whether an offset is within such a prompt or answer, so that what is there is no evidence.
// After a word of failure the text may be the reason for it, and then it counts.
func IsInUnlabelled(line []byte, offset int) bool {
	for _, u := range unlabelled {
		if u.isNumbers || !bytes.Contains(line[:offset], []byte(u.clue)) {
			continue
		}
		for _, span := range u.find(string(line)) {
			if offset >= span.Start && offset < span.End && (u.isEcho || !record.TellsOfFailure(line[:span.Start])) {
				return true
			}
		}
	}
	return false
}

func (w wording) find(line string) (spans []Span) {
	for _, at := range w.pattern.FindAllStringSubmatchIndex(line, -1) {
		if w.except != nil && w.except.MatchString(line[:min(at[2]+maxException, len(line))]) {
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

// maxException is how much of the private text an exception may read: a word, but no sentence of the user's.
const maxException = 12
