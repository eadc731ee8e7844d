package hop

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/internal/hostlist"
)

// withoutSlurmOptions is a script that runs its arguments without Slurm's option variables. A login script or another
// allocation may have left filters, labels or sizes in those. Only the variables that lead to the cluster are kept.
const withoutSlurmOptions = `for name in $(env | grep -Eo '^S(LURM|RUN|QUEUE)_[A-Z0-9_]+'); do case $name in
SLURM_CONF* | SLURM_CLUSTER* | SLURM_WORKING_CLUSTER | SLURM_JWT | SLURM_SACK_* | SLURM_ACCOUNT | SQUEUE_FEDERATION) ;;
*) unset "$name" ;; esac; done; exec "$0" "$@"`

// slurmCommand wraps a command of Slurm's in withoutSlurmOptions.
func slurmCommand(words ...string) []string {
	return append([]string{"sh", "-c", withoutSlurmOptions}, words...)
}

// squeueFormat makes squeue print the lines that squeueLine matches. Its first field
// is a number of its own for each task of an array, which is what srun needs.
const squeueFormat = "--format=%A|%i|%T|%u|%N"

var squeueLine = regexp.MustCompile(`(?m)^(\d+)\|([^|]*)\|(\w+)\|([^|]*)\|(\S*)$`)

// slurmJob is one line of squeue: a job, a task of an array, or a component of a heterogeneous job.
type slurmJob struct{ id, name, state, owner, nodeList string }

// getJobs asks squeue for the jobs that the plan's job id stands for.
func (a *attempt) getJobs() ([]slurmJob, error) {
	output, err := a.runner().Run(a.ctx, slurmCommand("squeue", "--noheader", squeueFormat, "--jobs="+a.SlurmJob)...)
	isComponent := strings.Contains(a.SlurmJob, "+")
	var jobs []slurmJob
	for _, match := range squeueLine.FindAllStringSubmatch(output, -1) {
		job := slurmJob{id: match[1], name: match[2], state: match[3], owner: match[4], nodeList: match[5]}
		if !isComponent || job.name == a.SlurmJob { // Asked for one component, squeue lists the others too.
			jobs = append(jobs, job)
		}
	}
	return jobs, err
}

// listNodes returns a destination for each node of the running job. If there is none, it adds a failed check.
func (a *attempt) listNodes() []destination {
	jobs, err := a.getJobs()
	switch {
	case errorMatches(err, `Invalid job id`) || err == nil && len(jobs) == 0:
		a.fail("job", "Slurm has no job "+a.SlurmJob+", or it has ended", "`squeue --me` lists your jobs.")
		return nil
	case err != nil:
		a.addCheck(a.explainError("job", "squeue", err))
		return nil
	}
	var destinations []destination
	for _, job := range jobs {
		nodes, err := hostlist.Expand(job.nodeList)
		if job.state != "RUNNING" || err != nil {
			continue
		}
		check := passedCheck("job", "%s is %s's, on %d node(s)", job.id, job.owner, len(nodes))
		for _, node := range nodes {
			destinations = append(destinations, destination{
				node:           node,
				job:            job.id,
				jobName:        job.name,
				hasSiblingJobs: len(jobs) > 1,
				checks:         []collector.Check{check},
			})
		}
	}
	if len(destinations) == 0 {
		cause := fmt.Sprintf("job %s is %s, on no node that can be reached", a.SlurmJob, jobs[0].state)
		a.fail("job", cause, "Wait until it runs.")
	}
	return destinations
}

// enterNode starts a shell on one node of the job, as a new step that shares the job's resources.
func (a *attempt) enterNode(to destination) bool {
	jobFlags := []string{"--jobid=" + to.job}
	if leader, group, ok := strings.Cut(to.jobName, "+"); ok { // srun refuses a component's own number.
		jobFlags = []string{"--jobid=" + leader, "--het-group=" + group}
	}
	// Without --unbuffered, srun holds back output that has no line end.
	stepFlags := []string{
		"--overlap", "--unbuffered", "--nodes=1", "--ntasks=1", "--nodelist=" + to.node, "--mpi=none",
		"--job-name=kernelight",
	}
	err := a.enter(a.runner(), slices.Concat(slurmCommand("srun"), jobFlags, stepFlags)...)
	if err == nil {
		a.target.SlurmJob = to.job
		_, err = a.identifyShell()
	}
	const useSSH = "Name the nodes with --ssh instead."
	switch {
	case err == nil:
		return a.pass("node", "srun runs on %s, as %s", to.node, a.user)
	case errorMatches(err, `permission denied|Invalid user id`):
		return a.fail("node", "Slurm lets only the job's owner add a step to it", "Log in as that user.")
	case errorMatches(err, `unrecognized option '--overlap'`):
		return a.fail("node", "this Slurm is older than 20.11, and cannot share a job's processors", useSSH)
	case errorMatches(err, `step creation (temporarily|still) disabled`):
		return a.fail("node",
			"srun waits for what the job's own steps hold; before 22.05, Slurm shares neither memory nor GPUs", useSSH)
	}
	return a.addCheck(a.explainError("node", "srun", err))
}
