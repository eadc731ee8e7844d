package main

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/fixtures/testenv"
)

func TestKernelsNamesWhatIsWrongWithItsArguments(t *testing.T) {
	t.Parallel()
	input := testenv.Fixture("ncu/raw.csv")
	for phrase, flags := range map[string][]string{
		"H100-SXM":                 {"--device", "H100"},
		`"fp7" is not a precision`: {"--peak-tflops", "fp7=3"},
		"without commas":           {"--peak-tflops", "1,979"},
		"not a valid bandwidth":    {"--peak-bandwidth", "NaN"},
		"needs --model-config":     {"--tp", "2"},
		"missing closing )":        {"--name", "("},
	} {
		start(t, append([]string{"kernels", input}, flags...)...).wantExit(2, phrase)
	}
	start(t, "kernels", input, "--model-config", input).wantExit(1, "raw.csv: it is not JSON")
	start(t, "kernels", input, "--model-config", filepath.Join(t.TempDir(), "absent")).wantExit(1, "no such file")
	start(t, "kernels", input, "--shapes-from", input).wantExit(1, "record_shapes")
}

func TestANameChoosesKernelsToShowInFull(t *testing.T) {
	t.Parallel()
	text := start(t, "kernels", testenv.Fixture("ncu/raw.csv"), "--name", "NORM").wantExit(0).stdout.String()
	if want := "at most 75.0%, limited by registers"; !strings.Contains(text, want) {
		t.Errorf("want %q in\n%s", want, text)
	}
	if other := "tile_gemm"; strings.Contains(text, other) {
		t.Errorf("want no %q in\n%s", other, text)
	}
}
