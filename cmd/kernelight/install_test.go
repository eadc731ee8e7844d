package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

func TestAnOutsideModuleEmbedsTheRecorderAndReadsItsTrace(t *testing.T) {
	t.Parallel()
	folder, root := t.TempDir(), testenv.Fixture("..")
	for name, source := range map[string]string{"main.go": "fixtures/outside/main.go", "go.sum": "go.sum", "go.mod": "go.mod"} {
		content, err := os.ReadFile(filepath.Join(root, source))
		testenv.Must(t, err)
		if name == "go.mod" { // with our requirements, so that nothing need be fetched
			content = fmt.Appendf(
				nil,
				"module example.test/outside\n%s\nrequire %s v0.0.0\nreplace %[2]s => %q\n",
				strings.TrimPrefix(string(content), "module "+module),
				module,
				root,
			)
		}
		testenv.WriteFile(t, folder, name, content)
	}
	build := exec.Command("go", "build", fmt.Sprint("-race=", testenv.Race()), "-buildvcs=false", "-o", "outside")
	build.Dir = folder
	startCommand(t, build).exits(0)

	command, path := exec.Command(filepath.Join(folder, "outside")), filepath.Join(folder, "run.trace")
	_, err := command.StdinPipe()
	testenv.Must(t, err)
	worker := startCommand(t, command)
	worker.waitFor("working")
	client := start(t, "attach", worker.pid(), "-d", "1h", "-o", path)
	holds(t, path, "a kernel", func(reader *trace.Reader) bool { return reader.Len() > 0 })
	client.interrupt().exits(0)
	want := fmt.Sprintf("map[sha256:%d]\n", verdictOf(t, path).Ranks[0].KernelCount)
	if got := startCommand(t, exec.Command(command.Path, path)).exits(0).stdout.String(); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestVersionAndCompletions(t *testing.T) {
	t.Parallel()
	said := start(t, "version").exits(0).stdout.String()
	if !regexp.MustCompile(`^kernelight version \S+ \(go1\S+, linux/\w+\)\n$`).MatchString(said) ||
		start(t, "--version").exits(0).stdout.String() != said {
		t.Error(said)
	}
	for line, want := range map[string]string{"dia": "diagnose", "export --format pe": "perfetto", "demo --scenario hot": "hot-experts", "analyze --fail-on w": "warning", "attach --inj": "--inject"} {
		if got := start(
			t,
			append([]string{"__complete"}, strings.Fields(line)...)...).exits(
			0,
		).stdout.String(); !strings.Contains(
			got,
			want,
		) {
			t.Errorf("%s: %s", line, got)
		}
	}
	check := exec.Command("bash", "-ec", `source <("$0" completion bash); complete -p kernelight`, binary)
	startCommand(t, check).exits(0)
}
