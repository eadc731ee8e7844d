package discovery

import (
	"fmt"
	"testing"

	"github.com/kernelight/kernelight/collector/internal/launcher"
	"github.com/kernelight/kernelight/internal/engines"
	"github.com/kernelight/kernelight/trace"
)

func TestTorchrunsRendezvousIsSetOnlyForSeveralNodes(t *testing.T) {
	for localSize, want := range map[string]string{"8": "n41:29500", "16": "", "": ""} {
		got := torchrunRendezvous(map[string]string{
			"LOCAL_WORLD_SIZE": localSize, "WORLD_SIZE": "16", "MASTER_ADDR": "n41", "MASTER_PORT": "29500",
		})
		if got != want {
			t.Errorf("%q local ranks of 16: got %q, want %q", localSize, got, want)
		}
	}
}

func TestEnginesOnOneHostGetDistinctReplicaNames(t *testing.T) {
	under := func(launcherPID int, port string) Process {
		command := engines.Command{Engine: engines.SGLang, Arguments: []string{"--port", port}}
		return Process{
			Worker:   trace.Worker{PID: trace.Some(1)},
			Launcher: launcher.Launcher{PID: launcherPID, Command: command},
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
