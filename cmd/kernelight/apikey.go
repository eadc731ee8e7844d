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
// no key. People keep a key to their OpenAI account in OPENAI_API_KEY for other programs, so such a key goes only to
// OpenAI. For any other server, only its variable is returned.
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
