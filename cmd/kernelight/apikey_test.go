package main

import "testing"

func TestAKeyToAnOpenAIAccountGoesOnlyToOpenAI(t *testing.T) {
	const ownServer = "http://n41:8000"
	for _, c := range []struct{ kernelightKey, openAIKey, url, want string }{
		{"", "sk-1234", ownServer, "sk-1234"},
		{"", "sk-proj-example", ownServer, ""},
		{"", "sk-svcacct-example", ownServer, ""},
		{"", "sk-aT3BlbkFJb", ownServer, ""},
		{"", "sk-proj-example", "https://api.openai.com/v1", "sk-proj-example"},
		{"", "sk-proj-example", "http://api.openai.com/v1", ""},
		{"", "sk-proj-example", "https://api.openai.com.example/v1", ""},
		{"", "sk-proj-example", "https://gateway.example/api.openai.com", ""},
		{"sk-proj-chosen", "sk-proj-example", ownServer, "sk-proj-chosen"},
	} {
		t.Setenv("KERNELIGHT_API_KEY", c.kernelightKey)
		t.Setenv("OPENAI_API_KEY", c.openAIKey)
		if got, _ := apiKeyFromEnvironment(c.url); got != c.want {
			t.Errorf("%+v: got the key %q", c, got)
		}
	}
}
