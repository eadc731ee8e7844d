package main

import (
	"net/url"
	"os"
	"regexp"
	"strings"
)

// issuedByOpenAI matches a key to an OpenAI account: by its prefix, or by "OpenAI" in base64, which older keys hold.
var issuedByOpenAI = regexp.MustCompile(`^sk-(proj-|svcacct-|admin-|.*T3BlbkFJ)`)

// apiKeyFromEnvironment returns the key to send to a server, and the variable that holds it. Both are empty if there is
// no key. OPENAI_API_KEY often holds the key to a real OpenAI account, which must not reach any other server. In that
// case the key is empty but the variable is still returned, so that an error can say why no key was sent.
func apiKeyFromEnvironment(serverURL string) (key, variable string) {
	const ownVariable, openAIVariable = "KERNELIGHT_API_KEY", "OPENAI_API_KEY"
	if key := strings.TrimSpace(os.Getenv(ownVariable)); key != "" {
		return key, ownVariable
	}
	key = strings.TrimSpace(os.Getenv(openAIVariable))
	switch {
	case key == "":
		return "", ""
	case issuedByOpenAI.MatchString(key) && !isOpenAI(serverURL):
		return "", openAIVariable
	}
	return key, openAIVariable
}

// isOpenAI reports whether a URL is one of OpenAI's own, over HTTPS.
func isOpenAI(serverURL string) bool {
	parsed, err := url.Parse(strings.TrimSpace(serverURL))
	if err != nil {
		return false
	}
	return parsed.Scheme == "https" && strings.HasSuffix(strings.ToLower(parsed.Hostname()), ".openai.com")
}
