package collector

import (
	"regexp"
	"strings"
)

const (
	masked = "***"
	// secretName ends a name such as --api-key or HF_TOKEN, and not --max-tokens or --tokenizer.
	secretName = `(?:keys?|token|secret|passw(?:or)?d|passphrase|[-_.]pass|pwd|credentials?|auth|authorization)`
)

var (
	secretFlag = regexp.MustCompile(`(?i)^-[\w.-]*` + secretName + `$`)
	// Each of these keeps its first group and masks the rest.
	secretsWithin = []*regexp.Regexp{
		regexp.MustCompile(`(?is)^([\w.-]*` + secretName + `=).+`),                                   // the whole argument is NAME=value
		regexp.MustCompile(`(?i)(\bbearer\s+)[^\s"']+`),                                              // an HTTP header
		regexp.MustCompile(`(?i)(` + secretName + `["']?\s*[=:]\s*)(?:"[^"]*"|'[^']*'|[^\s,&"'}]+)`), // JSON, or a query
		regexp.MustCompile(`(?i)(\s-[\w.-]*` + secretName + `\s+)(?:"[^"]*"|'[^']*'|\S+)`),           // a command in one argument
		regexp.MustCompile(`(://)[^/\s]+(@)`),                                                        // a URL's user and password
		regexp.MustCompile(`\b(hf_|sk-(?:[a-z]+-)?)[A-Za-z0-9]{20}[\w-]*`),                           // a bare key of a known form
	}
)

// maskSecrets hides the keys and passwords in a command line, since traces get shared.
func maskSecrets(arguments []string) []string {
	var safe []string
	valuesToMask := 0 // counts those after a secret flag; vLLM's --api-key takes several
	for _, argument := range arguments {
		// The first value may itself begin with a dash.
		if valuesToMask > 0 && !strings.HasPrefix(argument, "--") && (valuesToMask == 1 || !strings.HasPrefix(argument, "-")) {
			safe = append(safe, masked)
			valuesToMask++
			continue
		}
		if valuesToMask = 0; secretFlag.MatchString(argument) {
			valuesToMask = 1
		}
		for _, pattern := range secretsWithin {
			argument = pattern.ReplaceAllString(argument, "${1}"+masked+"${2}")
		}
		safe = append(safe, argument)
	}
	return safe
}
