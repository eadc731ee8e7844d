package redact

import (
	"slices"
	"strings"
	"testing"
)

// In these tests a command line is split at |.
func maskLine(line string) string { return strings.Join(Arguments(strings.Split(line, "|")), "|") }

func TestArgumentsKeepWhatIsKnownToBeSafe(t *testing.T) {
	t.Parallel()
	for _, line := range []string{
		"/opt/env/bin/python3.12|/opt/env/bin/vllm|serve|Qwen/Qwen3-235B-A22B-Instruct-2507-FP8|-tp|8|-O3|--seed|-1",
		"python|-u|-m|sglang.launch_server|--model-path|/models/DeepSeek-V3|--tp=8|--mem-fraction-static|0.85",
		"vllm|serve|m|--max_model_len|32k|--kv-cache-dtype|fp8_e4m3|--attention-backend|FLASH_ATTN|--enforce-eager",
		"vllm|serve|m|--served-model-name|one|two|--cudagraph-capture-sizes|1|2|4|--kv-cache-memory-bytes|21474836480",
		"vllm|serve|m|--revision|0123456789abcdef0123456789abcdef01234567|" +
			"--lora-modules|sql=/loras/sql|--hf-token|--port|80",
		`vllm|serve|m|--speculative-config|{"method":"eagle3","model":"org/draft","num_speculative_tokens":3}`,
		`vllm|serve|m|-cc|{"cudagraph_mode":"FULL","pass_config":{"fuse":true},"compile_sizes":[1,8]}`,
		"vllm|serve|m|--kv-transfer-config.kv_role=kv_producer|-cc.mode|3|--limit-mm-per-prompt|image=4,video=1",
		"sglang|serve|--dist-init-addr|10.0.0.1:5000|--disaggregation-ib-device|mlx5_0,mlx5_1|--max-total-tokens|9000",
		"mindieservice_daemon|--config-file|conf/config.json|--expert-parallel|true",
		"kernelight|serve|--layer-split|3,1|--e2e-timeout|1m30s|--role|decode|--prefill-url|http://127.0.0.1:8001",
		"env|CUDA_VISIBLE_DEVICES=0,1|torchrun|--nproc-per-node|2|train.py|--lr|1e-4|--use-auth|--batch-size|8",
		"env|NCCL_ALGO=Ring|NCCL_P2P_LEVEL=NVL|NCCL_SOCKET_IFNAME=^lo,docker0",
		"env|VLLM_ALL2ALL_BACKEND=pplx|vllm|serve|s3://b/llama",
		"sglang|serve|--moe-a2a-backend|deepep|--otlp-traces-endpoint|http://otel:4318/v1/traces",
		"llama-server|-m|/models/tiny.gguf|-ngl|99|-c|4096",
		"sglang::scheduler_TP0||",
		"bash|-lc|exec vllm serve org/m --port 80 && env A=1",
	} {
		if got := maskLine(line); got != line {
			t.Errorf("got  %s\nwant %s", got, line)
		}
	}
}

func TestArgumentsMaskEverythingElse(t *testing.T) {
	t.Parallel()
	for _, test := range []struct{ line, want string }{
		{"x|--api-key|one|two|--port|80", "x|--api-key|***|***|--port|80"},
		{"x|--api-key=one|2222", "x|--api-key=***|***"},
		{"x|--frobnicate|hunter2|--zork=hunter2", "x|--frobnicate|***|--zork=***"},
		{"x|--api-key|123456|--pin=1234|--watermark-keys|7", "x|--api-key|***|--pin=***|--watermark-keys|***"},
		{"x|--zork|4111111111111111|--db-pass|1234", "x|--zork|***|--db-pass|***"},
		{"x|--zork|4111-1111-1111-1111", "x|--zork|***"},
		{"x|hunter2|123456|aHVudGVyMg==", "x|***|***|***"},
		{"x|--port|80|hunter2|--model|m|hunter2", "x|--port|80|***|--model|m|***"},
		{"x|-phunter2|-p|123456|-k=1234|-u|me:hunter2", "x|-p***|-p|***|-k=***|-u|***"},
		{"x|--hf-token|-dash|-tp|8", "x|--hf-token|***|-tp|8"},
		{"x|--password|--hunter2|--token|-12345", "x|--password|***|--token|***"},
		{"x|--api-key|--a-b|--trust-remote-code|--zork", "x|--api-key|***|--trust-remote-code|--zork"},
		{"x|-H|Authorization: Basic aHVudGVyMg==", "x|-H|***"},
		{"env|HF_TOKEN=abc|ZORK=a b|DB_PIN=1234|N=4", "env|HF_TOKEN=***|ZORK=***|DB_PIN=***|N=4"},
		{"x|--api-key|ABC=1|--env|ZORK=abc", "x|--api-key|***|--env|ZORK=***"},
		{"x|--proxy|user:pw@proxy:3128", "x|--proxy|***"},
		{"x|--host|user:pw@proxy:3128", "x|--host|***@proxy:3128"},
		{"x|--model|https://me:p/w@d@hub/m?sv=1&sig=abc", "x|--model|https://***@hub/m?***"},
		{"x|--model|https://me:p?w@hub/m", "x|--model|https://***"},
		{"vllm|serve|s3://key:a/b@bucket/m#abc", "vllm|serve|s3://***@bucket/m#***"},
		{"x|--model|hf_abcdefghijklmnopqrstuvwx", "x|--model|hf_***"},
		{"x|--chat-template|You are {{ a bank's agent }}", "x|--chat-template|***"},
		{"x|--system-prompt|hello|--prompt|42", "x|--system-prompt|***|--prompt|***"},
		{`x|--zork|{"a": "b"}|--hf-overrides|{broken`, "x|--zork|***|--hf-overrides|***"},
		{"python|-c|login('hunter2')", "python|-c|***"},
		{"vllm serve m --zork hunter2 --port 80", "vllm serve m --zork *** --port 80"},
		{"x|--acme-backend|hunter2|--acme-dtype=hunter2", "x|--acme-backend|***|--acme-dtype=***"},
		{`x|--additional-config|{"acme_backend":"abc"}`, `x|--additional-config|{"acme_backend":"***"}`},
		{
			"x|--otlp-traces-endpoint|https://otel/3f9a/v1/traces",
			"x|--otlp-traces-endpoint|https://otel/***/v1/traces",
		},
		{"x|--otlp-traces-endpoint|otel:4318/hunter", "x|--otlp-traces-endpoint|otel:4318/***"},
		{
			"x|--kv-transfer-config.kv_connector_extra_config.zork=abc",
			"x|--kv-transfer-config.kv_connector_extra_config.zork=***",
		},
		{"x|--additional-config.auth.name|abc", "x|--additional-config.auth.name|***"},
		{
			`x|--kv-transfer-config|{"kv_role": "kv_both", ` +
				`"extra": {"zork": "abc", "pin": 1234, "keys": [1], "port": 1}}`,
			`x|--kv-transfer-config|{"kv_role":"kv_both","extra":{"zork":"***","pin":"***","keys":"***","port":1}}`,
		},
		{`x|--additional-config|{"sk-abcdefghijkl": "me"}`, `x|--additional-config|{"***":"***"}`},
		{
			`sh|-c|ZORK='a b' vllm serve m --zork "c --d" --port 80; echo hunter2`,
			`sh|-c|ZORK=*** vllm serve m --zork *** --port 80; *** ***`,
		},
		{
			`sh|-c|vllm serve m -sc '{"method": "mtp", "zork": "a b"}'`,
			`sh|-c|vllm serve m -sc '{"method":"mtp","zork":"***"}'`,
		},
	} {
		got := maskLine(test.line)
		if got != test.want {
			t.Errorf("got  %s\nwant %s", got, test.want)
		}
		if again := maskLine(got); again != got {
			t.Errorf("masking again gave %s, want %s", again, got)
		}
	}
}

func FuzzArguments(f *testing.F) {
	f.Add(`sh|-c|vllm serve m -sc '{"a": [1]}' --api-key "x|-pabc|--=|A=b`)
	f.Fuzz(func(t *testing.T, line string) {
		arguments := strings.Split(line, "|")
		original := slices.Clone(arguments)
		if got := Arguments(arguments); len(got) != len(arguments) {
			t.Errorf("got %d arguments, want %d", len(got), len(arguments))
		}
		if !slices.Equal(arguments, original) {
			t.Errorf("the input became %q, want %q", arguments, original)
		}
	})
}
