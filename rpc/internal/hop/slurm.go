package hop

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/internal/hostlist"
)

// Slurm's clients read options from the environment, where a login script or another
// allocation may have left filters, labels or sizes. Only what leads to the cluster is kept.
const withoutSlurmOptions = `for name in $(env | grep -Eo '^S(LURM|RUN|QUEUE)_[A-Z0-9_]+'); do case $name in
SLURM_CONF* | SLURM_CLUSTER* | SLURM_WORKING_CLUSTER | SLURM_JWT | SLURM_SACK_* | SLURM_ACCOUNT | SQUEUE_FEDERATION) ;;
*) unset "$name" ;; esac; done; exec "$0" "$@"`

func slurmCommand(words ...string) []string {
	return append([]string{"sh", "-c", withoutSlurmOptions}, words...)
}

var jobLine = regexp.MustCompile(`(?m)^(\d+)\|([^|]*)\|(\w+)\|([^|]*)\|(\S*)$`)

func (a *attempt) listNodes() (stops []destination) {
	// %A is a number of its own for each part of an array, which srun needs.
	output, err := a.runner().Run(
		a.ctx,
		slurmCommand("squeue", "--noheader", "--format=%A|%i|%T|%u|%N", "--jobs="+a.SlurmJob)...)
	parts := jobLine.FindAllStringSubmatch(output, -1)
	if strings.Contains(a.SlurmJob, "+") { // squeue lists the other components too
		parts = slices.DeleteFunc(parts, func(part []string) bool { return part[2] != a.SlurmJob })
	}
	switch {
	case errorMatches(err, `Invalid job id`) || err == nil && len(parts) == 0:
		a.addCheck(failedCheck("job", "Slurm has no job "+a.SlurmJob+", or it has ended", "`squeue --me` lists yours."))
		return nil
	case err != nil:
		a.addCheck(a.explainError("job", "squeue", err))
		return nil
	}
	for _, part := range parts {
		id, name, state, owner := part[1], part[2], part[3], part[4]
		nodes, err := hostlist.Expand(part[5])
		if state != "RUNNING" || err != nil {
			continue
		}
		for _, node := range nodes {
			stops = append(
				stops,
				destination{
					node:           node,
					job:            id,
					jobName:        name,
					hasSiblingJobs: len(parts) > 1,
					checks:         []collector.Check{passedCheck("job", "%s is %s's, on %d node(s)", id, owner, len(nodes))},
				},
			)
		}
	}
	if len(stops) == 0 {
		a.addCheck(
			failedCheck(
				"job",
				fmt.Sprintf("job %s is %s, on no node that can be reached", a.SlurmJob, parts[0][3]),
				"Wait until it runs.",
			),
		)
	}
	return stops
}

func (a *attempt) enterNode(to destination) bool {
	job := []string{"--jobid=" + to.job}
	if leader, group, ok := strings.Cut(to.jobName, "+"); ok { // srun refuses a component's own number
		job = []string{"--jobid=" + leader, "--het-group=" + group}
	}
	// Without --unbuffered, srun holds back output that has no line end.
	err := a.enter(a.runner(), slices.Concat(
		slurmCommand("srun"),
		job,
		[]string{
			"--overlap",
			"--unbuffered",
			"--nodes=1",
			"--ntasks=1",
			"--nodelist=" + to.node,
			"--mpi=none",
			"--job-name=kernelight",
		},
	)...)
	if err == nil {
		a.target.SlurmJob = to.job
		_, err = a.identifyShell()
	}
	switch {
	case err == nil:
		return a.addCheck(passedCheck("node", "srun runs on %s, as %s", to.node, a.user))
	case errorMatches(err, `permission denied|Invalid user id`):
		return a.addCheck(failedCheck("node", "Slurm lets only the job's owner add a step to it", "Log in as that user."))
	case errorMatches(err, `unrecognized option '--overlap'`):
		return a.addCheck(
			failedCheck(
				"node",
				"this Slurm is older than 20.11, and cannot share a job's processors",
				"Name the nodes with --ssh instead.",
			),
		)
	case errorMatches(err, `step creation (temporarily|still) disabled`):
		return a.addCheck(
			failedCheck(
				"node",
				"srun waits for what the job's own steps hold; before 22.05, Slurm shares neither memory nor GPUs",
				"Name the nodes with --ssh instead.",
			),
		)
	}
	return a.addCheck(a.explainError("node", "srun", err))
}
