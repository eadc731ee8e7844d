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

// findPaired returns the values whose secret name is in the member beside them.
func findPaired(line string) (secrets []Span) {
	if !strings.Contains(line, "alue") {
		return nil
	}
	take := func(name string, valueKey Span) {
		kind := kindOf(name, "")
		if kind == ordinaryName {
			return
		}
		if value := valueAfter(line, valueKey, kind); value.End > value.Start {
			secrets = append(secrets, value)
		}
	}
	for _, at := range nameThenValue.FindAllStringSubmatchIndex(line, -1) {
		take(line[at[2]:at[3]], Span{at[4], at[5]})
	}
	for _, at := range valueThenName.FindAllStringSubmatchIndex(line, -1) {
		take(line[at[4]:at[5]], Span{at[2], at[3]})
	}
	return secrets
}
