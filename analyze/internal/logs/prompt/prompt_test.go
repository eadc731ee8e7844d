package prompt

import (
	"bytes"
	"strings"
	"testing"
)

func TestTheSuffixFilterPassesEveryName(t *testing.T) {
	t.Parallel()
	for name := range kindsByName {
		for _, spelling := range []string{"INFO " + name, `{"` + strings.ToUpper(name)} {
			if !mayEndAName([]byte(spelling)) {
				t.Errorf("%s: got false, want true", spelling)
			}
		}
	}
	for _, name := range []string{"bad_words", "extra_args", "request body", "image_url", "token id", "user_msg"} {
		if !mayEndAName([]byte(name)) {
			t.Errorf("%s: got false, want true", name)
		}
	}
}

func FuzzFind(f *testing.F) {
	f.Add([]byte("INFO prompt: b'a\\'b' ... 'c', obj=X(rid='a', y=[\"]\"])\n{\"text\": \\\"a\nb\ninput_value=1"))
	f.Add([]byte("  File \"a\", line 1\n    prompt=(\n\"body\": {\n}\nKilled\ntoken id (x): 1"))
	f.Fuzz(func(t *testing.T, log []byte) {
		var found Spans
		found.Find(log)
		spans := found.Private
		end := 0
		for _, span := range spans {
			if span.Start < end || span.End > len(log) {
				t.Fatalf("got the spans %v, want them in order within %d bytes", spans, len(log))
			}
			end = span.End
		}
		masked := AppendMasked(nil, log, spans, 0, len(log))
		if got, want := bytes.Count(masked, []byte("\n")), bytes.Count(log, []byte("\n")); got != want {
			t.Errorf("got %d lines, want %d", got, want)
		}
	})
}
