package intake

import (
	"path"
	"regexp"
	"strconv"
	"strings"
)

// The engines put a worker's ranks in the name of its file.
var fileNames = map[string]struct{ whole, rank *regexp.Regexp }{
	"vllm": {
		regexp.MustCompile(`dp\d+_pp\d+_tp\d+(_[a-z]+\d+)*_rank\d+`),
		regexp.MustCompile(`(?:^|_)([tpde]p)(\d+)`),
	},
	"sglang": {regexp.MustCompile(`-TP-\d+(-[A-Z]+-\d+)*`), regexp.MustCompile(`-([TPDE]P)-(\d+)`)},
}

// PlaceByFileName returns the engine and the ranks that the name of a file or folder gives.
func PlaceByFileName(name string) (engine string, ranks map[string]int) {
	for _, engine := range []string{"vllm", "sglang"} {
		pattern := fileNames[engine]
		for _, match := range pattern.rank.FindAllStringSubmatch(pattern.whole.FindString(path.Base(name)), -1) {
			if ranks == nil {
				ranks = map[string]int{}
			}
			ranks[strings.ToLower(match[1])], _ = strconv.Atoi(match[2])
		}
		if ranks != nil {
			return engine, ranks
		}
	}
	return "", nil
}
