package engines

import (
	"fmt"
	"testing"
)

func TestRanksInProfileName(t *testing.T) {
	t.Parallel()
	for name, want := range map[string]string{
		"out/dp0_pp1_tp2_dcp0_ep3_rank6.17.pt.trace.json.gz": "vllm map[dp:0 ep:3 pp:1 tp:2]",
		"1700000000.5-TP-2-PP-1-DECODE.trace.json.gz":        "sglang map[pp:1 tp:2]",
		"dp0_pp0_tp0_rank0/trace.json":                       " map[]",
		"tp8_pp2.json":                                       " map[]",
	} {
		engine, ranks := RanksInProfileName(name)
		if got := fmt.Sprint(engine, " ", ranks); got != want {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
}

func TestRanksInPathsThatPeopleChose(t *testing.T) {
	t.Parallel()
	const none = -1
	for _, c := range []struct {
		path, kind string
		want       int
	}{
		{"run/RANK=12.json", "global", 12},
		{"crank3.json", "global", none},
		{"pp4/stage1.json", "pp", 1},
		{"tp_rank_3/trace.json", "tp", 3},
		{"http2.json", "tp", none},
	} {
		got, found := GlobalRankInPath(c.path)
		if c.kind != "global" {
			got, found = ParallelRankInPath(c.path, c.kind)
		}
		if !found {
			got = none
		}
		if got != c.want {
			t.Errorf("%s: got %s rank %d, want %d", c.path, c.kind, got, c.want)
		}
	}
}

func TestPartsOfANameThatRanksShare(t *testing.T) {
	t.Parallel()
	if got, want := SGLangProfileID("17.5-TP-0-PP-1-DECODE.trace.json.gz"), "17.5-DECODE"; got != want {
		t.Errorf("got the profile id %q, want %q", got, want)
	}
	if got, want := PathBeforeRanks("a/prefill_rank_3.json"), "a/prefill_"; got != want {
		t.Errorf("got %q before the ranks, want %q", got, want)
	}
}
