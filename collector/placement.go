package collector

import (
	"cmp"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/kernelight/kernelight/internal/redact"
	"github.com/kernelight/kernelight/trace"
)

var (
	workerTitle = regexp.MustCompile(`^(?:(sglang)::scheduler|(\S+?)::(Worker|EngineCore))(_\S+)?$`)
	// A rank's kind may have several words, which keeps MOE_DP apart from DP.
	titleRank = regexp.MustCompile(`_((?:[A-Z]+_)*[A-Z]+)(\d+)`)
)

// title is what vLLM and SGLang rename a worker to, once its ranks are known.
type title struct {
	engine string // "" if the process has no such title
	isCore bool   // vLLM's EngineCore, which runs the model only when it has no workers
	ranks  map[string]int
}

func titleOf(pid int) title {
	return parseTitle(commandLine(pid), func() bool { return launcherOf(pid).engine == vllm })
}

// parseTitle takes a prefix other than vLLM's own, which users can change, only under vLLM.
func parseTitle(arguments []string, underVLLM func() bool) (t title) {
	match := workerTitle.FindStringSubmatch(strings.TrimSpace(strings.Join(arguments, " ")))
	if match == nil || match[2] != "" && match[2] != "VLLM" && !underVLLM() {
		return t
	}
	t = title{engine: cmp.Or(match[1], vllm), isCore: match[3] == "EngineCore", ranks: map[string]int{}}
	for _, rank := range titleRank.FindAllStringSubmatch(match[4], -1) {
		t.ranks[strings.ToLower(rank[1])], _ = strconv.Atoi(rank[2])
	}
	return t
}

// inheritDataParallelRank serves a dense model in vLLM, whose data-parallel ranks each run as an
// engine of their own. Only the title of a worker's EngineCore then says which it is.
func (t *title) inheritDataParallelRank(parent title) {
	dp, known := parent.ranks["dp"]
	if _, titled := t.ranks["dp"]; t.engine == vllm && parent.isCore && known && !titled {
		t.ranks["dp"] = dp
	}
}

// titledWorkers finds the engines' workers, with or without a probe.
func titledWorkers() []int {
	var pids, parents []int
	isCore := map[int]bool{}
	for _, pid := range allPIDs() {
		if t := titleOf(pid); t.engine != "" {
			parent, _ := parentOf(pid)
			pids, parents, isCore[pid] = append(pids, pid), append(parents, parent), t.isCore
		}
	}
	return slices.DeleteFunc(pids, func(pid int) bool { return isCore[pid] && slices.Contains(parents, pid) })
}

// place fills in what the process's title, launcher and environment say. They
// are read now, since a worker learns its ranks some time after it starts.
func (p *Process) place(environment map[string]string) {
	pid := int(p.Worker.PID.Or(0))
	t, l := titleOf(pid), launcherOf(pid)
	if parent, ok := parentOf(pid); ok {
		t.inheritDataParallelRank(titleOf(parent))
	}
	placeWorker(&p.Worker, t, l, environment)
	p.launcher = l
	if advice := l.relaunchAdvice(); advice != "" {
		p.EngineObstacle = "for --engine-url, " + advice
	} else {
		p.EngineURL = l.serverURL()
	}
	p.Worker.Replica = cmp.Or(l.rendezvous(), torchRendezvous(environment))
	if p.Worker.Engine != "" {
		setVersion(&p.Worker, p.Worker.Engine, installedVersion(pid, p.Worker.Engine))
	}
}

func placeWorker(w *trace.Worker, t title, l launcher, environment map[string]string) {
	w.Engine, w.Role = cmp.Or(t.engine, l.engine), l.role()
	if l.engine != "" {
		w.Arguments = redact.Arguments(l.arguments)
	}
	if t.engine == "" {
		if l.engine == "" { // under torchrun and the like; the engines do not keep these true
			w.Rank, w.WorldSize = number(environment["RANK"]), number(environment["WORLD_SIZE"])
		}
		return
	}
	if dp := number(environment["SGLANG_DP_RANK"]); dp.Known() && t.engine == sglang {
		if _, titled := t.ranks["dp"]; !titled {
			t.ranks["dp"] = int(dp.Or(0))
		}
	}
	w.Ranks = t.ranks
	if !t.isCore {
		w.Rank = overallRank(t, l)
	}
}

// overallRank numbers a worker as its engine's torch.distributed does. A title
// leaves out each kind of rank that has only one member.
func overallRank(t title, l launcher) trace.Optional {
	rank, stride := t.ranks["tp"], 1
	outer := [][3]string{{"pp", "tensor", "tp"}, {"dp", "pipeline", "pp"}} // each kind, and the one inside it
	if t.engine == sglang {                                                // whose DP ranks lie within TP, or are separate replicas
		outer = outer[:1]
	}
	for _, level := range outer {
		kind, long, inner := level[0], level[1], level[2]
		if _, several := t.ranks[inner]; several {
			stride *= l.size(long, inner)
		}
		if t.ranks[kind] > 0 && stride == 0 {
			return trace.Optional{}
		}
		rank += t.ranks[kind] * stride
	}
	if _, splitsContext := t.ranks["pcp"]; splitsContext { // its place in the order is not known
		return trace.Optional{}
	}
	return trace.Some(int64(rank))
}

func number(text string) trace.Optional {
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		return trace.Some(n)
	}
	return trace.Optional{}
}

func setVersion(w *trace.Worker, name, version string) {
	if version == "" {
		return
	}
	if w.Versions == nil {
		w.Versions = map[string]string{}
	}
	w.Versions[name] = version
}

var packagesFolder = regexp.MustCompile(`(?m) (/.*?/(?:site|dist)-packages)/`)

// packageFolders returns our way to the folders that a Python process loads its libraries from.
func packageFolders(pid int) []string {
	var folders []string
	for _, match := range packagesFolder.FindAllStringSubmatch(string(procFile(pid, "maps")), -1) {
		if !slices.Contains(folders, match[1]) {
			folders = append(folders, match[1])
		}
	}
	for i, folder := range folders {
		folders[i] = seenBy(pid, folder)
	}
	return folders
}

// installedVersion returns the version of a Python package that a process can import, or "".
func installedVersion(pid int, name string) string {
	for _, folder := range packageFolders(pid) {
		if found, _ := filepath.Glob(fmt.Sprintf("%s/%s-[0-9]*.dist-info", folder, name)); len(found) == 1 {
			return strings.TrimSuffix(strings.TrimPrefix(filepath.Base(found[0]), name+"-"), ".dist-info")
		}
	}
	return ""
}
