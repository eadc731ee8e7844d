package prompt

import (
	"regexp"
	"strings"
)

// unlabelled matches what gives a prompt or an answer away without a field's name: a chat template's turn, a list of
// token ids in a sentence, and the sentences in which the engines' parsers and tokenizers repeat what they were given.
var unlabelled = []struct {
	clue    string
	pattern *regexp.Regexp
}{
	{"<", regexp.MustCompile(`(?:<\|(?:im_start|start_header_id|user|system|assistant|channel)\|>|` +
		`<｜(?:User|Assistant)｜>|<(?:start_of_turn|think|tool_call)>)([^'"].*)`)},
	{"：", regexp.MustCompile(`(?:提示词|用户输入|输入文本|模型输出|回答|回复)：(.+)`)},
	{"rompt ", regexp.MustCompile(`\b[Pp]rompt (?:#?\d+(?:/\d+)?|(?:for|from|of) [\w -]{1,60}): (\D.{8,})`)},
	{"[INST]", regexp.MustCompile(`\[INST\](.+)`)},
	{"oken", regexp.MustCompile(`(?i)token(?:s|[_ ]?ids?)? [\[(]+(\d[\d, \[\]]*\d|\d)[\])]`)},
	{" rejected for ", regexp.MustCompile(`\bToken (\d+) rejected for `)},
	{"Skipping text ", regexp.MustCompile(`Skipping text (.+)`)},
	{" is not a complete json", regexp.MustCompile(`\bText (.+) is not a complete json`)},
	{"prompt ", regexp.MustCompile(`\bprompt (?:'(.{8,})'|"(.{8,})")`)},
	{"input ", regexp.MustCompile(`\b(?:for|on|with|user|the) input (?:'(.{8,})'|"(.{8,})")`)},
}

// FindUnlabelled returns the prompts and answers in a line that Find leaves. It is far slower, and is for lines that
// are about to be shown.
func FindUnlabelled(line string) (spans []Span) {
	for _, u := range unlabelled {
		if !strings.Contains(line, u.clue) {
			continue
		}
		for _, at := range u.pattern.FindAllStringSubmatchIndex(line, -1) {
			for i := 2; i < len(at); i += 2 {
				if at[i] >= 0 {
					spans = append(spans, Span{Start: at[i], End: at[i+1]})
				}
			}
		}
	}
	return spans
}
