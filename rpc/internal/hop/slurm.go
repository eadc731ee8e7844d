package hop

import (
	"fmt"
	"regexp"

	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/rpc/internal/hostlist"
)

var jobLine = regexp.MustCompile(`(?m)^(\d+)\|(\w+)\|([^|]*)\|(\S*)$`)

func (j *journey) listNodes() (stops []stop) {
	// %A is a number of its own for each part of an array, which srun needs.
	output, err := j.place().Run(j.ctx, "squeue", "--noheader", "--format=%A|%T|%u|%N", "--jobs="+j.SlurmJob)
	parts := jobLine.FindAllStringSubmatch(output, -1)
	switch {
	case says(err, `Invalid job id`) || err == nil && len(parts) == 0:
		j.note(failed("job", "Slurm has no job "+j.SlurmJob+", or it has ended", "`squeue --me` lists yours."))
		return nil
	case err != nil:
		j.note(j.failure("job", "squeue", err))
		return nil
	}
	for _, part := range parts {
		id, state, owner := part[1], part[2], part[3]
		nodes, err := hostlist.Expand(part[4])
		if state != "RUNNING" || err != nil {
			continue
		}
		for _, node := range nodes {
			stops = append(stops, stop{node: node, job: id, oneOfJobs: len(parts) > 1, checks: []collector.Check{passed("job", "%s is %s's, on %d node(s)", id, owner, len(nodes))}})
		}
	}
	if len(stops) == 0 {
		j.note(failed("job", fmt.Sprintf("job %s is %s, on no node that can be reached", j.SlurmJob, parts[0][2]), "Wait until it runs."))
	}
	return stops
}

func (j *journey) enterNode(to stop) bool {
	// Without --unbuffered, srun holds back output that has no line end.
	err := j.enter(j.place(), "srun", "--jobid="+to.job, "--overlap", "--unbuffered", "--nodes=1", "--ntasks=1", "--nodelist="+to.node,
		"--mpi=none", "--job-name=kernelight")
	if err == nil {
		j.site.SlurmJob = to.job
		_, err = j.survey()
	}
	switch {
	case err == nil:
		return j.note(passed("node", "srun runs on %s, as %s", to.node, j.user))
	case says(err, `permission denied|Invalid user id`):
		return j.note(failed("node", "Slurm lets only the job's owner add a step to it", "Log in as that user."))
	case says(err, `unrecognized option '--overlap'`):
		return j.note(failed("node", "this Slurm is older than 20.11, and cannot share a job's processors", "Name the nodes with --ssh instead."))
	}
	return j.note(j.failure("node", "srun", err))
}
