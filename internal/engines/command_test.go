package engines

import (
	"strings"
	"testing"
)

func TestIdentifyIgnoresCommandsThatOnlyMentionAnEngine(t *testing.T) {
	for line, want := range map[string]string{
		"/opt/env/bin/python3.12 /opt/env/bin/vllm serve m": VLLM,
		"python -m vllm.entrypoints.openai.api_server":      VLLM,
		"python3 -u -m sglang.launch_server":                SGLang,
		"sglang serve":                                      SGLang,
		"docker exec vllm bash":                             "",
		"python -m pip install vllm":                        "",
		"python3 /src/vllm/benchmarks/serve.py":             "",
	} {
		if got := Identify(strings.Fields(line)); got != want {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
}

func TestRendezvousAddressIsSetOnlyForSeveralNodes(t *testing.T) {
	for line, want := range map[string]string{
		"sglang --nnodes 2 --dist-init-addr n41:20000":        "n41:20000",
		"sglang --dist-init-addr 127.0.0.1:20000":             "",
		"vllm --nnodes=2 --master_addr n41":                   "n41:29501",
		"vllm --nnodes 2 --master-addr n41 --master-port 777": "n41:777",
		"vllm --nnodes 1 --master-addr n41":                   "",
	} {
		arguments := strings.Fields(line)
		command := Command{Engine: arguments[0], Arguments: arguments}
		if got := command.RendezvousAddress(); got != want {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
}
