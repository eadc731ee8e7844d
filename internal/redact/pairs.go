package redact

import (
	"regexp"
	"strings"
)

// Kubernetes' variables, HAR's headers and OpenTelemetry's attributes give a name and its value as two members.
const (
	nameMember  = `\b(?:name|key)\\*["']?\s*[:=]\s*\\*["']?([\w.-]+)\\*["']?`
	memberBreak = `(?:[,\s]|\\n)+\\*["']?`
)

var (
	nameThenValue = regexp.MustCompile(`(?i)` + nameMember + memberBreak + `(value)\b`)
	valueThenName = regexp.MustCompile(`(?i)\b(value)\\*["']?\s*[:=]\s*(?:\\*"[^"]*"|'[^']*'|[^\s,{}]+)` +
		memberBreak + nameMember)
)

// findNameValuePairs returns the secret values whose name is in a separate member, as in {"name": "HF_TOKEN", "value":
// "…"}.
func findNameValuePairs(line string) (secrets []Span) {
	if !strings.Contains(line, "alue") { // This matches both value and Value.
		return nil
	}
	addIfSecret := func(name string, valueKey Span) {
		kind := classifyName(name, "")
		if kind == ordinaryName {
			return
		}
		if value := valueAfter(line, valueKey, kind); value.End > value.Start {
			secrets = append(secrets, value)
		}
	}
	for _, at := range nameThenValue.FindAllStringSubmatchIndex(line, -1) {
		addIfSecret(line[at[2]:at[3]], Span{at[4], at[5]})
	}
	for _, at := range valueThenName.FindAllStringSubmatchIndex(line, -1) {
		addIfSecret(line[at[4]:at[5]], Span{at[2], at[3]})
	}
	return secrets
}
