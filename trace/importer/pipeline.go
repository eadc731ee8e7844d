package importer

import (
	"path/filepath"
	"time"

	"github.com/kernelight/kernelight/internal/engines"
	"github.com/kernelight/kernelight/trace"
)

// SGLang's pipeline stages stop their profilers and export one after another. The later stages go on recording while
// they wait for the first to export, and that wait would look like a pipeline bubble.
const (
	// drainTime is how long the later stages get, after the first one ends, to finish the batches that they hold.
	drainTime = int64(250 * time.Millisecond)
	// minExportPause is how much longer than the first stage a stage must have recorded for it to be cut off.
	minExportPause = int64(time.Second)
)

// setPipelineCutoffs sets the cutoff of each later SGLang stage that recorded long after its first stage had ended.
// It reports whether there was any.
func (t *importTask) setPipelineCutoffs(workers []trace.Worker) bool {
	firstStageOfProfile := map[string]*input{} // If the first stage has several ranks, it is the last to end.
	profileOfLaterStage := map[*input]string{}
	for _, w := range workers {
		in := t.sourceOf(w.ID)
		stage, isInPipeline := w.Ranks["pp"]
		if w.Engine != "sglang" || !isInPipeline || in.isFromKernelight() || in.target.Events == 0 {
			continue
		}
		profile := engines.SGLangProfileID(filepath.Base(in.Path))
		other := firstStageOfProfile[profile]
		switch {
		case stage > 0:
			profileOfLaterStage[in] = profile
		case in.timeFilter != nil || in.target.IsDamaged(): // Its real end is not known.
		case other == nil || in.target.End > other.target.End:
			firstStageOfProfile[profile] = in
		}
	}
	anyCutoff := false
	for in, profile := range profileOfLaterStage {
		first := firstStageOfProfile[profile]
		if first == nil {
			continue
		}
		// The stages start together, so one that seems to start later has a clock that is ahead.
		clockOffset := max(0, in.target.Start-first.target.Start)
		firstStageEnd := first.target.End + clockOffset
		if in.target.End > firstStageEnd+minExportPause {
			in.cutoff = trace.Some(firstStageEnd + drainTime)
			anyCutoff = true
		}
	}
	return anyCutoff
}
