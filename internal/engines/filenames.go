package engines

import (
	"path"
	"regexp"
	"strconv"
	"strings"
)

// profileNamings are the ways in which the engines put a worker's ranks in the name of its profile.
var profileNamings = []struct {
	engine string
	// allRanks matches the part of the name that holds the ranks, and oneRank each kind and number within it.
	allRanks, oneRank *regexp.Regexp
}{
	{
		engine:   "vllm",
		allRanks: regexp.MustCompile(`dp\d+_pp\d+_tp\d+(_[a-z]+\d+)*_rank\d+`),
		oneRank:  regexp.MustCompile(`(?:^|_)([tpde]p)(\d+)`),
	},
	{
		engine:   "sglang",
		allRanks: regexp.MustCompile(`-TP-\d+(-[A-Z]+-\d+)*`),
		oneRank:  regexp.MustCompile(`-([TPDE]P)-(\d+)`),
	},
}

// RanksInProfileName recognizes the names that vLLM and SGLang give to a profile's file or directory, such as
// dp0_pp1_tp2_rank6.json and 1700000000-TP-2-PP-1.trace.json.gz. It returns the engine, and the ranks by kind of
// parallelism ("tp", "pp", "dp" or "ep"). For any other name it returns "" and nil.
func RanksInProfileName(filePath string) (engine string, ranks map[string]int) {
	for _, naming := range profileNamings {
		allRanks := naming.allRanks.FindString(path.Base(filePath))
		if allRanks == "" {
			continue
		}
		ranks = map[string]int{}
		for _, match := range naming.oneRank.FindAllStringSubmatch(allRanks, -1) {
			ranks[strings.ToLower(match[1])], _ = strconv.Atoi(match[2]) // A number that is too large is clamped.
		}
		return naming.engine, ranks
	}
	return "", nil
}

// SGLangProfileID returns what the names of all ranks' files of one SGLang profile share: the profile's id, and
// the phase if SGLang profiled prefill and decode separately.
func SGLangProfileID(fileName string) string {
	id, ranks, _ := strings.Cut(fileName, "-TP-")
	for _, phase := range []string{"-EXTEND", "-DECODE"} {
		if strings.Contains(ranks, phase) {
			return id + phase
		}
	}
	return id
}

var globalRank = regexp.MustCompile(`(?i)(?:^|[^a-z])rank[-_=]?(\d{1,5})(?:\D|$)`)

// GlobalRankInPath returns the first rank that a path gives in a form such as rank3, rank_3 or RANK=3.
func GlobalRankInPath(filePath string) (rank int, found bool) {
	return firstNumber(globalRank, filePath)
}

// parallelRanks holds the pattern for each kind of parallelism that ParallelRankInPath knows.
var parallelRanks = map[string]*regexp.Regexp{
	"pp": lastNumberAfter("pp|stage"),
	"tp": lastNumberAfter("tp"),
	"dp": lastNumberAfter("dp"),
}

// lastNumberAfter returns a pattern that captures the number after the last of the given words in a path.
func lastNumberAfter(words string) *regexp.Regexp {
	return regexp.MustCompile(`(?i)^(?:.*[^a-z])?(?:` + words + `)[-_=]?(?:rank[-_=]?)?(\d{1,4})(?:\D|$)`)
}

// ParallelRankInPath returns the number that a person has put in a path for one kind of parallelism, as in
// stage0.json or tp_rank_3/trace.json. The kind is "pp", "tp" or "dp". The number may be a size instead of a rank,
// as in tp8_pp2.json, so the caller must judge the paths of all workers together.
func ParallelRankInPath(filePath, kind string) (rank int, found bool) {
	return firstNumber(parallelRanks[kind], filePath)
}

// firstNumber returns the number in the pattern's first group, which must match no more than a few digits.
func firstNumber(pattern *regexp.Regexp, text string) (number int, found bool) {
	match := pattern.FindStringSubmatch(text)
	if match == nil {
		return 0, false
	}
	number, _ = strconv.Atoi(match[1])
	return number, true
}

var ranksAndRest = regexp.MustCompile(`(-TP-\d|dp\d+_pp\d|rank.?\d).*`)

// PathBeforeRanks returns a path up to its first rank, which is the part that the files of one engine instance share.
func PathBeforeRanks(filePath string) string {
	return ranksAndRest.ReplaceAllString(filePath, "")
}

// HasDataParallelRank reports whether the name of an SGLang profile holds a data-parallel rank.
func HasDataParallelRank(filePath string) bool {
	return strings.Contains(path.Base(filePath), "-DP-")
}
