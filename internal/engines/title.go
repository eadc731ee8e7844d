package engines

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"
)

var (
	workerTitle = regexp.MustCompile(`^(?:(sglang)::scheduler|(\S+?)::(Worker|EngineCore))(_\S+)?$`)
	// The kind of a rank may have several words, which keeps MOE_DP apart from DP.
	rankInTitle = regexp.MustCompile(`_((?:[A-Z]+_)*[A-Z]+)(\d+)`)
)

// Title is the process title that vLLM or SGLang gives a worker once its ranks are known, such as
// "VLLM::Worker_PP1_TP2". The zero value stands for a process with no such title.
type Title struct {
	Engine string
	// IsEngineCore is set for vLLM's EngineCore, which runs the model only when it has no worker processes.
	IsEngineCore bool
	// Ranks holds the worker's rank in each kind of parallelism, under keys such as "tp" and "pp".
	// A title leaves out each kind that has only one rank.
	Ranks map[string]int
}

// ParseTitle reads a process's arguments as a worker's title. Users can change the prefix "VLLM",
// so another prefix is accepted if launchedByVLLM returns true. It is called only in that case.
func ParseTitle(arguments []string, launchedByVLLM func() bool) Title {
	match := workerTitle.FindStringSubmatch(strings.TrimSpace(strings.Join(arguments, " ")))
	if match == nil {
		return Title{}
	}
	sglang, vllmPrefix, vllmProcess, ranks := match[1], match[2], match[3], match[4]
	hasCustomPrefix := vllmPrefix != "" && vllmPrefix != "VLLM"
	if hasCustomPrefix && !launchedByVLLM() {
		return Title{}
	}
	title := Title{Engine: cmp.Or(sglang, VLLM), IsEngineCore: vllmProcess == "EngineCore", Ranks: map[string]int{}}
	for _, rank := range rankInTitle.FindAllStringSubmatch(ranks, -1) {
		title.Ranks[strings.ToLower(rank[1])], _ = strconv.Atoi(rank[2])
	}
	return title
}

// CompleteDataParallelRank adds the data-parallel rank where the title lacks it. With a dense model, vLLM
// runs each data-parallel rank as an engine of its own, and only the title of the worker's parent, its
// EngineCore, says which. SGLang gives the rank of a separate replica in the worker's environment.
func (t *Title) CompleteDataParallelRank(parent Title, environment map[string]string) {
	if _, present := t.Ranks["dp"]; present {
		return
	}
	switch t.Engine {
	case VLLM:
		if rank, present := parent.Ranks["dp"]; present && parent.IsEngineCore {
			t.Ranks["dp"] = rank
		}
	case SGLang:
		if rank, err := strconv.Atoi(environment["SGLANG_DP_RANK"]); err == nil {
			t.Ranks["dp"] = rank
		}
	}
}

// GlobalRank numbers a worker as its engine's torch.distributed does: tensor-parallel ranks within
// pipeline stages within data-parallel replicas. It returns false if the rank cannot be worked out.
func (t Title) GlobalRank(launch Command) (int, bool) {
	if _, hasContextParallel := t.Ranks["pcp"]; hasContextParallel { // Its position in the order is not known.
		return 0, false
	}
	// A size is 0 if there are several ranks, and the command does not say how many.
	size := func(longName, shortName string) int {
		if _, several := t.Ranks[shortName]; several {
			return launch.parallelSize(longName, shortName)
		}
		return 1
	}
	ranksPerStage := size("tensor", "tp")
	ranksPerReplica := ranksPerStage * size("pipeline", "pp")
	stage := t.Ranks["pp"]
	replica := t.Ranks["dp"]
	if t.Engine == SGLang { // Its data-parallel ranks lie within tensor parallelism, or are separate servers.
		replica = 0
	}
	if stage > 0 && ranksPerStage == 0 || replica > 0 && ranksPerReplica == 0 {
		return 0, false
	}
	return replica*ranksPerReplica + stage*ranksPerStage + t.Ranks["tp"], true
}
