package ascend

import (
	"cmp"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/intake"
	"github.com/kernelight/kernelight/trace/internal/jsonscan"
)

var (
	infoFile   = regexp.MustCompile(`^profiler_info(?:_(\d+))?\.json(\.gz)?$`)
	rankInName = regexp.MustCompile(`(?i)(?:(?:^|[^a-z])rank[_-]?|^ascend_(?:pytorch|mindspore)_profiler_)(\d+)`)
)

func rankIn(pattern *regexp.Regexp, name string) trace.Optional {
	if match := pattern.FindStringSubmatch(name); match != nil {
		return jsonscan.Optional([]byte(match[1]))
	}
	return trace.Optional{}
}

// neighbourCache holds the profiler_info files of each folder, so that a folder of many files is listed once.
type neighbourCache map[string][]os.DirEntry

func (c neighbourCache) infoFiles(folder string) []os.DirEntry {
	infos, listed := c[folder]
	if !listed {
		entries, _ := os.ReadDir(folder) // what cannot be read says nothing
		infos = slices.DeleteFunc(entries, func(entry os.DirEntry) bool { return !infoFile.MatchString(entry.Name()) })
		// NAME.gz follows NAME in a listing, and is the same file.
		infos = slices.CompactFunc(infos, func(a, b os.DirEntry) bool {
			return strings.TrimSuffix(a.Name(), ".gz") == strings.TrimSuffix(b.Name(), ".gz")
		})
		c[folder] = infos
	}
	return infos
}

// workerAround reads what a file's name, its folder and the files beside it say. A device's number is not its rank.
func workerAround(path string, neighbours neighbourCache) (w trace.Worker) {
	folder := cmp.Or(profilerFolder(path), filepath.Dir(absolute(path)))
	w.Engine, w.Ranks = intake.PlaceByFileName(filepath.Base(folder))
	infos := neighbours.infoFiles(folder)
	if len(infos) == 1 {
		w.Rank = rankIn(infoFile, infos[0].Name())
		for _, name := range []string{infos[0].Name(), "profiler_metadata.json", "profiler_metadata.json.gz"} {
			for key, value := range jsonscan.Members(smallJSON(filepath.Join(folder, name))) {
				readMetadata(&w, string(key), value)
			}
		}
	}
	w.Rank = cmp.Or(rankIn(rankInName, filepath.Base(path)), w.Rank, rankIn(rankInName, filepath.Base(folder)))
	return w
}

func smallJSON(path string) []byte {
	const maxSize = 4 << 20
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	in := &intake.Input{Path: path}
	defer in.Close()
	text, _ := in.Head(maxSize) // what cannot be read says nothing
	return jsonscan.AppendCompact(nil, text)
}

func readMetadata(w *trace.Worker, key string, value []byte) {
	switch key {
	case "rank_id":
		w.Rank = cmp.Or(idOf(jsonscan.Optional(value)), w.Rank)
	case "torch_npu_version", "cann_version":
		if w.Versions == nil {
			w.Versions = map[string]string{}
		}
		w.Versions[key[:len(key)-len("_version")]] = jsonscan.Text(value)
	case "distributed_args":
		w.WorldSize = jsonscan.Optional(jsonscan.Member(value, "world_size"))
	case "parallel_group_info":
		for _, group := range jsonscan.Members(value) {
			name, rank := jsonscan.Text(
				jsonscan.Member(group, "group_name"),
			), jsonscan.Optional(
				jsonscan.Member(group, "group_rank"),
			)
			if rank.Known() && slices.Contains([]string{"tp", "pp", "dp", "ep"}, name) {
				setRank(w, name, int(rank.Or(0)))
			}
		}
	}
}

func setRank(w *trace.Worker, parallelism string, rank int) {
	ranks := map[string]int{}
	maps.Copy(ranks, w.Ranks) // workers can share one map
	ranks[parallelism], w.Ranks = rank, ranks
}

// pipelineGroupsKey names, in a worker's details, the groups in which it passes work along a pipeline.
const pipelineGroupsKey = "pipeline_groups"

// pipelineGroups leaves out sends that come in every layer, as those of ring attention do.
func (r *recording) pipelineGroups() (groups []string) {
	for _, group := range slices.Sorted(maps.Keys(r.passes)) {
		if r.attention == 0 || r.passes[group] < r.attention {
			groups = append(groups, group)
		}
	}
	return groups
}

// placeStages numbers, in order of rank, the workers that sends and receives join, unless their stages are known.
func placeStages(run []*trace.Worker) {
	groupsOf, members := map[*trace.Worker][]string{}, map[string][]*trace.Worker{}
	for _, w := range run {
		var groups []string
		_, staged := w.Ranks["pp"]
		if staged || !w.Rank.Known() || json.Unmarshal(w.Details[pipelineGroupsKey], &groups) != nil {
			continue
		}
		groupsOf[w] = groups
		for _, group := range groups {
			members[group] = append(members[group], w)
		}
	}
	for _, w := range run {
		// Each worker and each group is followed once.
		pipeline := []*trace.Worker{w}
		for i := 0; i < len(pipeline); i++ {
			for _, group := range groupsOf[pipeline[i]] {
				pipeline = append(pipeline, members[group]...)
				delete(members, group)
			}
			delete(groupsOf, pipeline[i])
		}
		numberStages(pipeline)
	}
}

func numberStages(pipeline []*trace.Worker) {
	var ranks []int64
	for _, w := range pipeline {
		ranks = append(ranks, w.Rank.Or(0))
	}
	slices.Sort(ranks)
	ranks = slices.Compact(ranks)
	if len(ranks) == 1 {
		return
	}
	for _, w := range pipeline {
		stage, _ := slices.BinarySearch(ranks, w.Rank.Or(0))
		setRank(w, "pp", stage)
	}
}
