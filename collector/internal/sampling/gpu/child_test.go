package gpu

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/fixtures/testenv"
)

func TestAProgramThatFailsOrHangsCostsOnlyItsReadings(t *testing.T) {
	const reading = `echo '{"gpu": {"gpu": "GPU-1"}, "time_ns": 5}'; `
	for script, want := range map[string]string{
		`echo '{"fault": "no driver"}'`:                         "no driver",
		reading + `echo symbol lookup error >&2; exit 127`:      "ended (exit status 127): symbol lookup error",
		reading + reading + `trap '' TERM; exec sleep 1000`:     "",
		`echo "bind=$LD_BIND_NOW."; echo '{}'; kill -KILL "$$"`: "ended (signal: killed): bind=.",
	} {
		t.Setenv("LD_BIND_NOW", "1")
		program := testenv.WriteFile(t, t.TempDir(), "program", []byte("#!/bin/sh\n"+script))
		testenv.Must(t, os.Chmod(program, 0o755))
		ctx, cancel := context.WithCancel(t.Context())
		readings := 0
		err := runProgram(ctx, program, func(Message) {
			readings++
			if readings == 2 {
				cancel()
			}
		})
		cancel()
		if wantReadings := strings.Count(script, reading); readings != wantReadings {
			t.Errorf("%s: got %d readings, want %d", script, readings, wantReadings)
		}
		if want == "" && err != nil {
			t.Errorf("%s: got the error %v, want none", script, err)
		}
		if !strings.HasSuffix(fmt.Sprint(err), want) {
			t.Errorf("%s: got the error %v, want one that ends in %q", script, err, want)
		}
	}
}
