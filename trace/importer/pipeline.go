package importer

import (
	"path/filepath"
	"strings"
	"time"

	"github.com/kernelight/kernelight/trace"
)

// SGLang's pipeline stages stop and export in turn. The later ones record on while they wait for the first to export,
// and that wait would pass for a pipeline bubble.
const (
	// drainTime lets the later stages finish the batches that they hold.
	drainTime = int64(250 * time.Millisecond)
	// minExportPause is how far beyond that a stage must run on to be trimmed.
	minExportPause = int64(time.Second)
)

// markExportPauses sets when each later stage's profile should have ended, and reports whether any ran on.
func (j *job) markExportPauses(workers []trace.Worker) (found bool) {
	firstStages, laterStages := map[string]*input{}, map[*input]string{}
	for _, w := range workers {
		in := j.sourceOf(w.ID)
		stage, inPipeline := w.Ranks["pp"]
		if w.Engine != "sglang" || !inPipeline || in.isTrace || in.isExport || in.target.Events == 0 {
			continue
		}
		profile := profileOf(in.Path)
		switch other := firstStages[profile]; {
		case stage > 0:
			laterStages[in] = profile
		case in.times != nil || in.target.IsDamaged(): // Its end is not known.
		case other == nil || in.target.Last > other.target.Last:
			firstStages[profile] = in
		}
	}
	for in, profile := range laterStages {
		first := firstStages[profile]
		if first == nil {
			continue
		}
		// The stages begin together, so one that seems to begin later has a clock that is ahead.
		end := first.target.Last + max(0, in.target.First-first.target.First) + drainTime
		if in.target.Last > end+minExportPause {
			in.end, found = trace.Some(end), true
		}
	}
	return found
}

// profileOf returns the id that SGLang gives to all files of one profile, and the phase if it profiles each apart.
func profileOf(path string) string {
	id, ranks, _ := strings.Cut(filepath.Base(path), "-TP-")
	for _, phase := range []string{"-EXTEND", "-DECODE"} {
		if strings.Contains(ranks, phase) {
			return id + phase
		}
	}
	return id
}
