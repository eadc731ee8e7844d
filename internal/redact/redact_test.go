package redact

import (
	"math/rand/v2"
	"strings"
	"testing"
)

func maskAll(line string) string { return Mask(line, 0, len(line)) }

// In each spelling, § stands for the secret.
var spellings = []string{
	"Authorization: Bearer §",
	"Authorization: Basic §",
	"Authorization: Api-Key §",
	"Authorization: §",
	"authorization=Token §",
	"Proxy-Authorization: Negotiate §",
	"Authorization: SSWS §",
	`Authorization: Digest username="me", response="§"`,
	"Authorization: AWS4-HMAC-SHA256 Credential=a/b, Signature=§",
	`{"Authorization": "Custom §"}`,
	`{\"authorization\":\"Custom §\"}`,
	"Authorization:[Custom §]",
	"sent Bearer §",
	"(b'x-api-key', b'§')",
	"(b'authorization', b'Custom §')",
	"('api-key', '§')",
	`["X-Auth-Token", "§"]`,
	"X-API-Key: §",
	"x-goog-api-key: §",
	"Ocp-Apim-Subscription-Key: §",
	"X-Amz-Security-Token: §",
	"PRIVATE-TOKEN: §",
	"Cookie: a=1; b=§",
	"Set-Cookie: id=§; Path=/",
	"cookies={'a': '1', 'b': '§'}",
	"JSESSIONID=§",
	"session=§",
	"Incorrect API key provided: §",
	"Invalid API key §.",
	"API key is §",
	"the token was §",
	"invalid token '§'",
	"Using access token §",
	"password for me: §",
	"passwd is §",
	"login with password §",
	"secret set to §",
	`{"api_key": "§"}`,
	`{"apiKey":"§"}`,
	`{\"password\": \"a §\"}`,
	`{\\\"secret\\\": \\\"§\\\"}`,
	`"password": "a\"§"`,
	"api_key=['x', '§']",
	"api_keys: first, §",
	"api_key=SecretStr('§')",
	"admin_api_key='§'",
	"password => §",
	"os.environ['HF_TOKEN'] = '§'",
	"<password>§</password>",
	"client_secret: §",
	"auth=('me', '§')",
	"key=§",
	"HF_TOKEN=§",
	"export OPENAI_API_KEY=§",
	"AWS_SECRET_ACCESS_KEY=§",
	"AWS_ACCESS_KEY_ID=§",
	"PGPASSWORD=§",
	"DB_PASS=§",
	"MYSQL_PWD=§",
	"API_KEY_2=§",
	"WANDB_KEY=§",
	"MY_TOKEN=§",
	"password=a,§",
	"password=a&§",
	"Server=db;Uid=me;Pwd=§;",
	"AccountKey=§;Suffix=x",
	"credentials: {user: me, word: §}",
	"watermark_key='§'",
	"--api-key first §",
	"--api-key=§",
	"--password §",
	"--token §",
	"'--hf-token', '§'",
	"sshpass -p § ssh",
	"['sshpass', '-p', '§']",
	"curl -u me:§ llm",
	"mysql -u me -p§",
	"docker login -u me -p §",
	"redis-cli -h db -a §",
	"http://ops:§@llm/",
	"redis://:§@db",
	"https://me:a/§@llm/",
	"https://me:a@§@llm",
	"proxy me:§@proxy:3128",
	"?token=§&a=1",
	"GET /blob?sv=1&sig=§ HTTP/1.1",
	"/v1?zork=§",
	"X-Amz-Signature=§",
	"Invalid bearer token: §",
	"API key not valid: §",
	"password for user bob: §",
	"secret\t§",
	"password: two §",
	`{"name":"x-api-key","value":"§"}`,
	"[{name: HF_TOKEN, value: §}]",
	`{"value": "§", "name": "Authorization"}`,
	`{\"name\": \"HF_TOKEN\", \"value\": \"§\"}`,
	"https://§@github.com/a/b",
	"token has expired: §",
	"api_key%3D§",
	"http%3A%2F%2Fme%3A§%40llm",
	"密码：§",
	"令牌: §",
	"密钥为§",
	"hf_§§",
	"sk-§",
	"ghp_§§",
	"nvapi-§§",
	"eyJ§§.§.§",
	"-----BEGIN RSA PRIVATE KEY-----\\n§\\n-----END",
}

func TestASecretIsMaskedInEverySpelling(t *testing.T) {
	t.Parallel()
	for _, secret := range []string{"hunter2hunter2", "0123456789abcdef0123456789abcdef"} {
		for _, spelling := range spellings {
			line := "ERROR 03-02 09:00:00 refused " + strings.ReplaceAll(spelling, "§", secret)
			got := maskAll(line)
			if strings.Contains(got, secret[:7]) {
				t.Errorf("%s: got %s, want no secret", spelling, got)
			}
			if !strings.HasPrefix(got, "ERROR 03-02 09:00:00 refused ") {
				t.Errorf("%s: got %s, want the start of the line kept", spelling, got)
			}
		}
	}
}

func TestRandomKeysAreMaskedWithNoName(t *testing.T) {
	t.Parallel()
	const alphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"
	const keys, maxMissed = 2000, 20
	random := rand.New(rand.NewPCG(1, 1))
	missed := 0
	for range keys {
		key := make([]byte, 32)
		for i := range key {
			key[i] = alphabet[random.IntN(len(alphabet))]
		}
		if maskAll("rejected "+string(key)+" twice") != "rejected *** twice" {
			missed++
		}
	}
	t.Logf("%d of %d keys were missed", missed, keys)
	if missed > maxMissed {
		t.Errorf("got %d missed keys, want at most %d", missed, maxMissed)
	}
}

func TestWhatAReaderNeedsIsLeft(t *testing.T) {
	t.Parallel()
	for _, line := range []string{
		"Added request chatcmpl-975729fae923d5a4fd12aabfe228f219, rid='e9cb0eb53f16947ccf25ec84d8dbc742'",
		"chatcmpl-B9MHDbslfkBeAs8l4bebGdFOJ6PeG failed, request_id=Zx8Qm2LpV7nRt4KwY1bC",
		"commit 0123456789abcdef0123456789abcdef01234567 on GPU-3f2a1b4c-1111-2222-3333-444455556666",
		"pull vllm/vllm-openai:v0.36.0@sha256:0123456789abcdef0123456789abcdef",
		"local_nic: mlx5_2, peer_nic: 192.0.2.32:16211@mlx5_0",
		"ops@10.0.0.2:22 and http://[::1]:8000/v1/models?model=org/tiny-model and tcp://10.0.0.1:5000",
		"_ZN7cutlass6KernelINS_4gemm6kernel13GemmUniversalILi128ELi64ELb1EEEvT_ " +
			"ncclDevKernel_AllReduce_Sum_bf16_RING_LL",
		"Cijk_Alik_Bljk_BBS_BH_MT128x128x64_MI16x16x1 sm90_xmma_gemm_bf16bf16_tilesize128x128x64 aclnnFusedInferV3",
		"Qwen3VLMoeForConditionalGeneration GPTNeoXForCausalLM " +
			"Qwen/Qwen3-Coder-480B-A35B-Instruct-FP8 W8A8Fp8MoEMethod",
		"#token: 123456, token usage: 0.97, #new-token: 8192, max_tokens=131072, time to first token: 120.55ms",
		"eos_token='<|im_end|>', api_key=None, hf_token=True, password='', hf_overrides_for_all_layers=1",
		"Missing key: model.layers.0.weight, PWD=/home/ops, Invalid API key provided, password is required",
		`ssh://git@github.com/a, {"name": "NCCL_ALGO", "value": "Ring"}, API key not valid: see the manual`,
		"Accepted password for ops from 10.0.0.2; Load key \"/home/ops/.ssh/id_rsa\": bad permissions",
	} {
		if got := maskAll(line); got != line {
			t.Errorf("got  %s\nwant %s", got, line)
		}
	}
}

func FuzzMask(f *testing.F) {
	f.Add(`Cookie: a; api_key=\"x\" (b'token', b'y') http://a:b@c?d=efghijk`)
	f.Fuzz(func(t *testing.T, line string) {
		for _, s := range Find(line) {
			if s.Start < 0 || s.Start > s.End || s.End > len(line) {
				t.Errorf("got the span %v, want one within %d bytes", s, len(line))
			}
		}
	})
}
