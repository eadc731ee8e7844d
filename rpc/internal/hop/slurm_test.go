package hop

import (
	"slices"
	"strings"
	"testing"
	"time"
)

func TestSlurmsClientsTakeNoOptionsFromTheEnvironment(t *testing.T) {
	options := []string{"SQUEUE_STATES", "SLURM_LABELIO", "SLURM_MEM_PER_NODE", "SRUN_CPUS_PER_TASK"}
	for _, name := range append(options, "SLURM_CONF", "SLURM_CLUSTERS") {
		t.Setenv(name, "1")
	}
	// The fake programs fail unless the options are gone, and the two other variables are kept.
	insist := `[ "$` + strings.Join(options, "$") + `/$SLURM_CONF$SLURM_CLUSTERS" = /11 ] || exit 1; `
	fakeProgram(t, "squeue", insist+`echo '7|7|RUNNING|ops|gpu01'`)
	fakeProgram(t, "srun", insist+runsItsCommand)
	a := newTestAttempt(t, Plan{SlurmJob: "7"})
	if nodes := a.listNodes(); len(nodes) != 1 || !a.enterNode(nodes[0]) {
		t.Errorf("got the checks %+v, want one node that can be entered", a.checks)
	}
}

func TestSrunIsGivenEachPartOfAJobAsItWantsIt(t *testing.T) {
	const (
		heterogeneous = "4|4+0|RUNNING|ops|gpu01\n5|4+1|RUNNING|ops|gpu02"
		first, second = "gpu01 4 --jobid=4 --het-group=0", "gpu02 5 --jobid=4 --het-group=1"
	)
	for _, c := range []struct {
		job, listed string
		want        []string
	}{
		{"4", heterogeneous, []string{first, second}},
		{"4+1", heterogeneous, []string{second}},
		{"4+2", heterogeneous, nil},
		{"5", "5|4+1|RUNNING|ops|gpu02", []string{second}},
		{"6", "6|6_[2-9%2]|PENDING|ops|\n7|6_0|RUNNING|ops|gpu01", []string{"gpu01 7 --jobid=7"}},
	} {
		fakeProgram(t, "squeue", "echo '"+c.listed+"'")
		var got []string
		for _, to := range newTestAttempt(t, Plan{SlurmJob: c.job}).listNodes() {
			calls := fakeProgram(t, "srun", runsItsCommand)
			a := newTestAttempt(t, Plan{})
			a.enterNode(to)
			flags, _, _ := strings.Cut(calls(), " --overlap")
			got = append(got, to.node+" "+a.target.SlurmJob+" "+flags)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("job %s: got %q, want %q", c.job, got, c.want)
		}
	}
}

func TestAStepThatWaitsForTheJobsResourcesIsNamed(t *testing.T) {
	const message = "srun: Job 7 step creation temporarily disabled, retrying (Requested nodes are busy)"
	fakeProgram(t, "srun", "echo '"+message+"' >&2; exec sleep 60")
	a := newTestAttempt(t, Plan{StepTimeout: time.Second})
	a.enterNode(destination{node: "gpu01", job: "7", jobName: "7"})
	checkFailure(t, a.checks, "22.05", "--ssh")
}
