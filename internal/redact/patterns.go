package redact

import (
	"regexp"
	"strings"
)

// anyValue is a pattern with one group, for a quoted text or one word.
const anyValue = `("[^"]*"?|'[^']*'?|\S+)`

// secretPatterns each have a secret as their only group. A pattern is tried only on a line that has its keyword.
var secretPatterns = []struct {
	keyword string
	pattern *regexp.Regexp
}{
	// A URL's password may hold any character, so it runs to the last @.
	{"@", regexp.MustCompile(`://([^/\s"']*:[^\s"]*|[^/\s:"']{16,})@`)},
	// Over HTTP, a user with no password is a token.
	{"@", regexp.MustCompile(`\bhttps?://([^/\s:"'?#]+)@`)},
	{"@", regexp.MustCompile(`(?:^|[\s"'=(,])[\w.%-]+:([^\s"/][^\s"]*)@[\w\[]`)},
	{"%40", regexp.MustCompile(`%2[fF]%2[fF](\S*%3[aA]\S*)%40`)},
	{"sshpass", regexp.MustCompile(`\bsshpass['", ]+-p(?:['"], |\s*)` + anyValue)},
	{"curl", regexp.MustCompile(`\bcurl\b.*\s(?:-[uU]|--(?:proxy-)?user)[ =]*[^\s:]+:(\S+)`)},
	{"curl", regexp.MustCompile(`\bcurl\b.*\s-b\s*` + anyValue)},
	{"mysql", regexp.MustCompile(`\bmysql\w* (?:.* )?-p` + anyValue)},
	{"login", regexp.MustCompile(`\blogin (?:.* )?-p\s*` + anyValue)},
	{"redis-cli", regexp.MustCompile(`\bredis-cli (?:.* )?-a\s+` + anyValue)},
	{"Basic ", regexp.MustCompile(`\bBasic ([A-Za-z0-9+/]*[0-9A-Z][A-Za-z0-9+/]{7,}=*)`)},
	{"PRIVATE KEY", regexp.MustCompile(`BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(.+?)(?:-----END|$)`)},
	{"密", regexp.MustCompile(`(?:密码|密钥)\s*(?:[=:：]|是|为)\s*` + anyValue)},
	{"令", regexp.MustCompile(`(?:口令|令牌)\s*(?:[=:：]|是|为)\s*` + anyValue)},
	// These prefixes count at any length, since a log may show only a part of the key.
	{"hf_", regexp.MustCompile(`\bhf_([A-Za-z0-9]{16}[\w.-]*)`)},
	{"sk-", regexp.MustCompile(`\bsk-([\w.*-]{8,})`)},
	{"gh", regexp.MustCompile(`\bgh[pousr]_([\w.-]{16,})`)},
	{"github_pat_", regexp.MustCompile(`\bgithub_pat_([\w.-]{16,})`)},
	{"glpat-", regexp.MustCompile(`\bglpat-([\w.-]{16,})`)},
	{"nvapi-", regexp.MustCompile(`\bnvapi-([\w.-]{16,})`)},
	{"xox", regexp.MustCompile(`\bxox[abp]-([\w.-]{16,})`)},
	{"AKIA", regexp.MustCompile(`\bAKIA([\w.-]{16,})`)},
	{"eyJ", regexp.MustCompile(`\beyJ([\w.-]{16,})`)},
}

// notAPassword matches an image's tag before its digest, and Mooncake's port before an RDMA device.
var notAPassword = regexp.MustCompile(`^(?:[\w.:/-]+@sha256:|\d{1,5}@[a-z]+\d*_\w)`)

// findByPattern returns the secrets that their own form gives away, whatever name is beside them.
func findByPattern(line string) []Span {
	secrets := append(findInQueries(line), findRandom(line)...)
	for _, candidate := range secretPatterns {
		if !strings.Contains(line, candidate.keyword) {
			continue
		}
		for _, at := range candidate.pattern.FindAllStringSubmatchIndex(line, -1) {
			if !notAPassword.MatchString(line[at[2]:]) {
				secrets = append(secrets, Span{at[2], at[3]})
			}
		}
	}
	return secrets
}

var (
	queryString    = regexp.MustCompile(`\?[\w.%-]+=[^\s"']*`)
	queryParameter = regexp.MustCompile(`([\w.%-]+)=([^&]+)`)
	safeParameters = setOf(`model id rid request_id api-version revision format stream timeout db limit recursive`)
)

// findInQueries returns the values in URLs' queries, since a signed URL may call its key anything.
func findInQueries(line string) (secrets []Span) {
	if !strings.Contains(line, "?") {
		return nil
	}
	for _, whole := range queryString.FindAllStringIndex(line, -1) {
		text := line[whole[0]:whole[1]]
		for _, at := range queryParameter.FindAllStringSubmatchIndex(text, -1) {
			if at[5]-at[4] >= minKeySize && !safeParameters[text[at[2]:at[3]]] {
				secrets = append(secrets, Span{whole[0] + at[4], whole[0] + at[5]})
			}
		}
	}
	return secrets
}
