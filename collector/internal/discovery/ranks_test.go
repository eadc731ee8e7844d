package discovery

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/internal/engines"
	"github.com/kernelight/kernelight/trace"
)

func TestRoleAndRanksComeFromTheTitleAndTheLauncher(t *testing.T) {
	const vllm, sglang = engines.VLLM, engines.SGLang
	for _, c := range []struct{ title, engine, arguments, want string }{
		{"VLLM::Worker", vllm, "", "vllm/ 0 map[]"},
		{"VLLM::Worker_TP3_EP3", vllm, "--kv-transfer-config.kv_role kv_producer", "vllm/prefill 3 map[ep:3 tp:3]"},
		{
			"mine::Worker_DP1_PP1_TP2_DCP0", vllm, "-tp 4 --pipeline_parallel_size=2",
			"vllm/ 14 map[dcp:0 dp:1 pp:1 tp:2]",
		},
		{"VLLM::Worker_PP2", vllm, "", "vllm/ 2 map[pp:2]"},
		{"VLLM::Worker_PP1_TP0", "", "", "vllm/ - map[pp:1 tp:0]"},
		{"VLLM::EngineCore_DP1", vllm, "", "vllm/ - map[dp:1]"},
		{
			"sglang::scheduler_DP1_ATTN_CP0_MOE_DP2_TP5", sglang, "--disaggregation-mode decode",
			"sglang/decode 5 map[attn_cp:0 dp:1 moe_dp:2 tp:5]",
		},
		{"sglang::scheduler_TP1_PP3", sglang, "--tp 2", "sglang/ 7 map[pp:3 tp:1]"},
		{"sglang::detokenizer", sglang, "", "sglang/ - map[]"},
		{"python train.py", "", "", "/ 9 map[]"},
		{"ray::Worker", "", "", "/ 9 map[]"},
		{"grep VLLM::Worker", "", "", "/ 9 map[]"},
	} {
		title := engines.ParseTitle(strings.Fields(c.title), func() bool { return c.engine == vllm })
		launch := engines.Command{Engine: c.engine, Arguments: strings.Fields(c.arguments)}
		var w trace.Worker
		setRoleAndRanks(&w, title, launch, map[string]string{"RANK": "9"})
		if got := fmt.Sprintf("%s/%s %s %v", w.Engine, w.Role, w.Rank, w.Ranks); got != c.want {
			t.Errorf("%s: got %s, want %s", c.title, got, c.want)
		}
	}
}

func TestADenseModelsWorkerTakesItsDataParallelRankFromItsEngineCore(t *testing.T) {
	title := engines.ParseTitle([]string{"VLLM::Worker_TP1"}, nil)
	title.CompleteDataParallelRank(engines.ParseTitle([]string{"VLLM::EngineCore_DP1"}, nil), nil)
	var w trace.Worker
	setRoleAndRanks(&w, title, engines.Command{Engine: engines.VLLM, Arguments: strings.Fields("-tp 2 -dp 2")}, nil)
	if got, want := fmt.Sprint(w.Rank, w.Ranks), "3 map[dp:1 tp:1]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
