package collector

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/trace"
)

func TestTheHostsOfOneEngineShareAReplicaName(t *testing.T) {
	for arguments, want := range map[string]string{
		"sglang --nnodes 2 --dist-init-addr n41:20000":        "n41:20000",
		"sglang --dist-init-addr 127.0.0.1:20000":             "",
		"vllm --nnodes=2 --master_addr n41":                   "n41:29501",
		"vllm --nnodes 2 --master-addr n41 --master-port 777": "n41:777",
		"vllm --nnodes 1 --master-addr n41":                   "",
	} {
		words := strings.Fields(arguments)
		if got := (launcher{engine: words[0], arguments: words}).rendezvous(); got != want {
			t.Errorf("%s: %q, want %q", arguments, got, want)
		}
	}
	for here, want := range map[string]string{"8": "n41:29500", "16": "", "": ""} {
		if got := torchRendezvous(
			map[string]string{
				"LOCAL_WORLD_SIZE": here,
				"WORLD_SIZE":       "16",
				"MASTER_ADDR":      "n41",
				"MASTER_PORT":      "29500",
			},
		); got != want {
			t.Errorf("%s of 16: %q, want %q", here, got, want)
		}
	}
}

func TestEnginesOnOneHostAreKeptApart(t *testing.T) {
	under := func(pid int, port string) Process {
		return Process{
			Worker:   trace.Worker{PID: trace.Some(1)},
			launcher: launcher{pid, sglang, []string{"--port", port}},
		}
	}
	for want, processes := range map[string][]Process{
		"[ ]":                         {under(10, "1"), under(10, "1")},
		"[n41:1 n41:1 n41:2]":         {under(10, "1"), under(10, "1"), under(20, "2")},
		"[n41/pid10 n41/pid20 n41:2]": {under(10, "1"), under(20, "1"), under(30, "2")},
	} {
		nameReplicas(processes, "n41")
		var got []string
		for _, p := range processes {
			got = append(got, p.Worker.Replica)
		}
		if fmt.Sprint(got) != want {
			t.Errorf("got %v, want %s", got, want)
		}
	}
}
