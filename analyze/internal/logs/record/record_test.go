package record

import (
	"testing"
	"time"
)

func TestStamps(t *testing.T) {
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
		if stamp := StampOf(line); stamp.Known() {
			got = stamp.In(2020, assumed).Format(time.RFC3339Nano)
		}
		if got != want {
			t.Errorf("%s: %s", line, got)
		}
	}
}

func TestLevels(t *testing.T) {
	for line, want := range map[string]Level{
		"INFO 03-02 ERROR rates are low": Calm, "[x] LINFO] y": Calm, "[wARN]": Calm, "a.py:3: UserWarning: b": Calm, "[W302 09:10:11.1 a.cpp:1]": Calm,
		"【ERR0R] x": Error, "[error] x": Error, `{"level":"error"}`: Error, "[TRT-LLM] [E] x": Error, "E0302 09:10:11.1 4 a.cpp:1]": Error, "F0302 09:10:11.1 4 a.cpp:1]": Fatal,
		"h:1:1 [0] NCCL WARN x": Unstated, "count type error": Unstated, "NCCL_DEBUG=INFO": Unstated,
	} {
		if got := LevelOf([]byte(line)); got != want {
			t.Errorf("%s: %v", line, got)
		}
	}
}

func TestRanks(t *testing.T) {
	for line, want := range map[string]string{
		"[rank12]: x": "12", "(Worker_DP1_TP2_EP6 pid=4) x": "2", "(VllmWorker rank=6 pid=4)": "6", "[2026-03-02 09:10:11 DP1 TP5 EP5] x": "5",
		"[TRT-LLM] [RANK 3] [E]": "3", "(PID:4, Device:1, RankID:-1)": "-", "(EngineCore_DP0 pid=4)": "-", "h:1:1 [4] NCCL WARN x": "-",
	} {
		if got := RankOf(line).String(); got != want {
			t.Errorf("%s: %s", line, got)
		}
	}
}

func TestTheFullestPoolIsTheUsage(t *testing.T) {
	for pools, want := range map[string]float32{
		"#token: 900, token usage: 0.25":                                                                             0.25,
		"#full token: 9, full token usage: 0.25, #swa token: 9, swa token usage: 0.99":                               0.99,
		"#full token: 9, full token usage: 0.99, #swa token: 9, swa token usage: 0.25":                               0.99,
		"#full token: 9, full token usage: 0.25, mamba num: 9, mamba usage: 1.00":                                    1,
		"full token usage: 0.10, swa token usage: 0.20, total kv bytes usage: 0.15, mamba num: 9, mamba usage: 0.50": 0.5,
	} {
		line := "[2026-03-02 09:00:00 TP0] Decode batch, #running-req: 8, " + pools + ", gen throughput (token/s): 9.00, #queue-req: 4"
		if got, ok := StatsOf([]byte(line)); !ok || got.Usage != want {
			t.Errorf("%s: got %v, want %v", pools, got.Usage, want)
		}
		if got, ok := DamagedStatsOf(line); !ok || got.Usage != want {
			t.Errorf("%s, read as damaged: got %v, want %v", pools, got.Usage, want)
		}
	}
}
