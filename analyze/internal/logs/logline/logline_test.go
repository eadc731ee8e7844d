package logline

import (
	"testing"
	"time"
)

func TestParseTimestamp(t *testing.T) {
	t.Parallel()
	assumed := time.FixedZone("", 3600)
	for line, want := range map[string]string{
		"(Worker_TP0 pid=4) INFO 03-02 09:10:11 [a.py:1]":             "2020-03-02T09:10:11+01:00",
		"[2026-03-02 09:10:11.120+08:00] [7]":                         "2026-03-02T09:10:11.12+08:00",
		"[2O26-O3-02 09:l0:11,120] [7]":                               "2026-03-02T09:10:11.12+01:00",
		"2026-03-02T09:10:11.5Z stdout F [2026-03-02 17:10:11]":       "2026-03-02T09:10:11.5Z",
		"2026-03-02T09:10:11,000001-03:30 NVRM":                       "2026-03-02T09:10:11.000001-03:30",
		"[ERROR] HCCL(4,python):2026-03-02-09:10:11.120.300 [a.cc:1]": "2026-03-02T09:10:11.1203+01:00",
		"[rank3]:[E302 09:10:11.000000007 a.cpp:1]":                   "2020-03-02T09:10:11.000000007+01:00",
		"E20261102 09:10:11.5 41 a.cpp:1]":                            "2026-11-02T09:10:11.5+01:00",
		"[03/02/2026-09:10:11] [TRT-LLM] [E]":                         "2026-03-02T09:10:11+01:00",
		"Mar  2 09:10:11 gpu7 sshd[4]:":                               "2020-03-02T09:10:11+01:00",
		"[Mon Mar  2 09:10:11 2026] NVRM":                             "2026-03-02T09:10:11+01:00",
		`- - [02/Mar/2026:09:10:11 +0800] "POST`:                      "2026-03-02T09:10:11+08:00",
		"50%|##| 2/4 [01:10:11<00:04]":                                "",
	} {
		got := ""
		if stamp := ParseTimestamp(line); stamp.Known() {
			got = stamp.Resolve(2020, assumed).Format(time.RFC3339Nano)
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
}

func TestParseLevel(t *testing.T) {
	t.Parallel()
	for want, lines := range map[Level][]string{
		LevelBelowError: {
			"INFO 03-02 ERROR rates are low", "[x] LINFO] y", "[wARN]", "a.py:3: UserWarning: b",
			"[W302 09:10:11.1 a.cpp:1]",
		},
		LevelError: {"【ERR0R] x", "[error] x", `{"level":"error"}`, "[TRT-LLM] [E] x", "E0302 09:10:11.1 4 a.cpp:1]"},
		LevelFatal: {"F0302 09:10:11.1 4 a.cpp:1]"},
		LevelNone:  {"h:1:1 [0] NCCL WARN x", "count type error", "NCCL_DEBUG=INFO"},
	} {
		for _, line := range lines {
			if got := ParseLevel([]byte(line)); got != want {
				t.Errorf("%s: got the level %v, want %v", line, got, want)
			}
		}
	}
}

func TestParseRank(t *testing.T) {
	t.Parallel()
	for line, want := range map[string]string{
		"[rank12]: x":                         "12",
		"(Worker_DP1_TP2_EP6 pid=4) x":        "2",
		"(VllmWorker rank=6 pid=4)":           "6",
		"[2026-03-02 09:10:11 DP1 TP5 EP5] x": "5",
		"[TRT-LLM] [RANK 3] [E]":              "3",
		"(PID:4, Device:1, RankID:-1)":        "-",
		"(EngineCore_DP0 pid=4)":              "-",
		"h:1:1 [4] NCCL WARN x":               "-",
	} {
		if got := ParseRank(line).String(); got != want {
			t.Errorf("%s: got the rank %s, want %s", line, got, want)
		}
	}
}

func TestCacheUsageIsThatOfTheFullestPool(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		pools string
		want  float32
	}{
		{"#token: 900, token usage: 0.25", 0.25},
		{"#full token: 9, full token usage: 0.25, #swa token: 9, swa token usage: 0.99", 0.99},
		{"#full token: 9, full token usage: 0.99, #swa token: 9, swa token usage: 0.25", 0.99},
		{"#full token: 9, full token usage: 0.25, mamba num: 9, mamba usage: 1.00", 1},
		{"full token usage: 0.10, swa token usage: 0.20, total kv bytes usage: 0.15, " +
			"mamba num: 9, mamba usage: 0.50", 0.5},
	} {
		line := "[2026-03-02 09:00:00 TP0] Decode batch, #running-req: 8, " + test.pools +
			", gen throughput (token/s): 9.00, #queue-req: 4"
		if got, ok := ParseStats([]byte(line)); !ok || got.CacheUsage != test.want {
			t.Errorf("%s: got %v, want %v", test.pools, got.CacheUsage, test.want)
		}
		if got, ok := ParseDamagedStats(line); !ok || got.CacheUsage != test.want {
			t.Errorf("%s, read as damaged: got %v, want %v", test.pools, got.CacheUsage, test.want)
		}
	}
}
