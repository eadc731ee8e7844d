package ascend

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/kernelight/kernelight/internal/engines"
	"github.com/kernelight/kernelight/internal/textio"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/importkit"
	"github.com/kernelight/kernelight/trace/internal/jsonscan"
)

var (
	infoFileName = regexp.MustCompile(`^profiler_info(?:_(\d+))?\.json$`)
	// databaseName matches the name that the framework gives to a rank's database.
	databaseName = regexp.MustCompile(`(?i)^ascend_(?:pytorch|mindspore)_profiler_(\d+)`)
)

const metadataFileName = "profiler_metadata.json"

// matchedNumber returns the number that the pattern's first group matches in a name.
func matchedNumber(pattern *regexp.Regexp, name string) trace.Optional {
	if match := pattern.FindStringSubmatch(name); match != nil {
		return jsonscan.OptionalInt([]byte(match[1]))
	}
	return trace.Optional{}
}

// rankInName returns the rank that the name of a file or a directory gives.
func rankInName(name string) trace.Optional {
	if rank := matchedNumber(databaseName, name); rank.Known() {
		return rank
	}
	if rank, found := engines.GlobalRankInPath(name); found {
		return trace.Some(int64(rank))
	}
	return trace.Optional{}
}

// infoFiles are the names of the files in a directory that describe its recording.
type infoFiles struct {
	// profilerInfo has one name for each rank whose files are in the directory.
	profilerInfo []string
	metadata     []string
}

// infoFileCache holds the infoFiles of each directory, so that a directory of many files is listed only once.
type infoFileCache map[string]infoFiles

// list returns a directory's infoFiles, which may be compressed.
func (cache infoFileCache) list(dir string) infoFiles {
	if found, cached := cache[dir]; cached {
		return found
	}
	var found infoFiles
	seen := map[string]bool{}
	entries, _ := os.ReadDir(dir) // A directory that cannot be listed says nothing of the rank.
	for _, entry := range entries {
		plainName := textio.TrimCompressionSuffix(entry.Name())
		switch {
		case plainName == metadataFileName:
			found.metadata = append(found.metadata, entry.Name())
		case infoFileName.MatchString(plainName) && !seen[plainName]:
			seen[plainName] = true
			found.profilerInfo = append(found.profilerInfo, entry.Name())
		}
	}
	cache[dir] = found
	return found
}

// workerFromSurroundings returns the ranks and versions that an input's name, its directory's name and the files
// beside it give. It never takes a device's number for a rank.
func workerFromSurroundings(in *importkit.Input, cache infoFileCache) trace.Worker {
	dir := cmp.Or(profileDirOf(in.Path), filepath.Dir(absolutePath(in.Path)))
	var w trace.Worker
	w.Engine, w.Ranks = engines.RanksInProfileName(filepath.Base(dir))
	// If the directory holds the files of several ranks, it is not known which of them belongs to this input.
	if found := cache.list(dir); len(found.profilerInfo) == 1 {
		w.Rank = matchedNumber(infoFileName, textio.TrimCompressionSuffix(found.profilerInfo[0]))
		for _, name := range append([]string{found.profilerInfo[0]}, found.metadata...) {
			for key, value := range jsonscan.Members(readSmallJSON(filepath.Join(dir, name), in.Encoding)) {
				applyMetadata(&w, string(key), value)
			}
		}
	}
	w.Rank = cmp.Or(rankInName(filepath.Base(in.Path)), w.Rank, rankInName(filepath.Base(dir)))
	return w
}

// readSmallJSON returns as much of a regular file as can be read, without the white space between its tokens.
func readSmallJSON(path, encoding string) []byte {
	const maxBytes = 4 << 20
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	in := &importkit.Input{Path: path, Encoding: encoding}
	defer in.Close()
	text, _ := in.Head(maxBytes)
	return jsonscan.AppendCompact(nil, text)
}

// applyMetadata stores one entry of the profiler's metadata in a worker, if it gives a rank or a version.
func applyMetadata(w *trace.Worker, key string, value []byte) {
	switch key {
	case "rank_id":
		w.Rank = cmp.Or(validID(jsonscan.OptionalInt(value)), w.Rank)
	case "torch_npu_version", "cann_version":
		if w.Versions == nil {
			w.Versions = map[string]string{}
		}
		w.Versions[strings.TrimSuffix(key, "_version")] = jsonscan.Text(value)
	case "distributed_args":
		w.WorldSize = jsonscan.OptionalInt(jsonscan.Member(value, "world_size"))
	case "parallel_group_info":
		for _, group := range jsonscan.Members(value) {
			applyParallelGroup(w, group)
		}
	}
}

// applyParallelGroup stores a worker's rank in a process group, if that is its TP, PP, DP or EP group.
func applyParallelGroup(w *trace.Worker, group []byte) {
	rank := jsonscan.OptionalInt(jsonscan.Member(group, "group_rank"))
	if !rank.Known() {
		return
	}
	switch name := jsonscan.Text(jsonscan.Member(group, "group_name")); name {
	case "tp", "pp", "dp", "ep":
		setParallelRank(w, name, int(rank.Or(0)))
	}
}

// setParallelRank sets a worker's rank for one kind of parallelism. It copies the map, which workers may share.
func setParallelRank(w *trace.Worker, parallelism string, rank int) {
	ranks := map[string]int{}
	maps.Copy(ranks, w.Ranks)
	ranks[parallelism] = rank
	w.Ranks = ranks
}
