package scan

import (
	"regexp"
	"slices"
	"strconv"

	"github.com/kernelight/kernelight/analyze/internal/logs/logline"
	"github.com/kernelight/kernelight/analyze/internal/logs/rules"
	"github.com/kernelight/kernelight/internal/finding"
)

// These bound the size of a Summary.
const (
	// maxEvidenceLines is enough lines of one sign to see whether one rank or all of them report it.
	maxEvidenceLines = 24
	// maxOtherLines applies to facts, markers and crashes, of which a finding shows only a few.
	maxOtherLines    = 4
	maxUnknownErrors = 24
	maxNCCLProcesses = 4096
)

// These bound the work on a log that is nothing but errors. Each counts the costly lines seen so far in one block,
// past which a step is skipped. A cheaper step gets a higher limit.
const (
	maxRepeatedCrashContexts = 20
	maxCopiedLines           = 200
	maxExaminedErrors        = 800
	maxParsedCommunicators   = 1600
)

// summarizer builds a log's Summary from the events of its blocks, in order.
type summarizer struct {
	*Summary
	block *matchedBlock
	// costlyLines counts the lines of the current block that were copied or parsed.
	costlyLines int
	// endsWithinLine is set if the log so far does not end with a line end.
	endsWithinLine bool

	progress lineRef
	// progressRow is the row of the latest progress in the current block, or -1.
	progressRow int
	// started is set once the program has made progress or has died, so that start-up is over.
	started bool
	// shuttingDown is set from a deliberate stop until the next start. Errors in that time are expected.
	shuttingDown bool
	// hasFailed is set once any rule has shown a failure.
	hasFailed bool
	// onlyNCCLWarned is set while every failure so far is a warning of NCCL during start-up.
	onlyNCCLWarned bool
	// pending holds the evidence that waits for progress, a clearing sign or a failure to decide whether it counts.
	pending map[*rules.Sign]*Occurrences
	// hasRareLines is set if an error since the latest progress has been given the rare lines before it.
	hasRareLines     bool
	rareLineSearches int

	errorState
	trendState
}

// newSummarizer returns a summarizer for the log with a name, before its first block.
func newSummarizer(name string) *summarizer {
	return &summarizer{
		Summary: &Summary{
			Name:       name,
			Successful: -1,
			Failed:     -1,
			Matches:    map[*rules.Sign]*Occurrences{},
			Warnings:   map[*rules.Sign]*Occurrences{},
			Survived:   map[*rules.Sign]*Occurrences{},
			ncclRanks:  map[string]ncclRank{},
		},
		pending: map[*rules.Sign]*Occurrences{},
	}
}

// addBlock takes in the next block's events, and copies out every line that is still needed,
// since the block's memory is reused afterwards.
func (s *summarizer) addBlock(b *matchedBlock) {
	s.block = b
	s.costlyLines = 0
	s.progressRow = -1
	for i := range b.events {
		s.addEvent(&b.events[i])
	}
	s.updateTimedLines()
	if s.MaskedErrorLine == 0 && b.maskedErrorLine > 0 {
		s.MaskedErrorLine = s.Lines + b.maskedErrorLine
	}
	if s.Invalid.FirstLine == 0 && b.Invalid.FirstLine > 0 {
		s.Invalid.FirstLine = s.Lines + b.Invalid.FirstLine
	}
	s.Invalid.HasUnreadableLine = s.Invalid.HasUnreadableLine || b.Invalid.HasUnreadableLine
	for _, bySign := range []map[*rules.Sign]*Occurrences{s.Matches, s.Warnings, s.Survived, s.pending} {
		for _, occurrences := range bySign {
			s.resolve(&occurrences.last)
		}
	}
	s.LastProgress = s.resolve(&s.progress)
	s.resolveTrendLines()
	s.Lines += b.linesBefore(b.endRow)
	if b.End > 0 {
		s.endsWithinLine = b.Text[b.End-1] != '\n'
	}
}

// addEvent updates the summary for one matched line, according to the role of its sign.
func (s *summarizer) addEvent(e *event) {
	switch e.sign.Role {
	case rules.RoleEvidence:
		s.addEvidence(e)
	case rules.RolePossibleError:
		s.onlyNCCLWarned = s.onlyNCCLWarned && !e.isException
		s.addUnknownError(e)
	case rules.RoleStats:
		s.addStats(e)
		if e.stats.PromptTokens > 0 || e.stats.OutputTokens > 0 {
			s.addProgress(e)
		}
	case rules.RoleProgress:
		s.addProgress(e)
	case rules.RoleReady:
		s.addReady(e)
	case rules.RoleRequestArrived:
		s.arrivals++
	case rules.RoleRequestAborted:
		s.aborts++
		s.countLine(occurrencesOf(s.Matches, e.sign), e, maxEvidenceLines)
	case rules.RoleShutdown:
		s.shuttingDown = true
		s.dropChainedExceptions()
		s.countLine(occurrencesOf(s.Matches, e.sign), e, 1)
	case rules.RoleClearing:
		s.movePending(func(r *rules.Rule) bool { return r == e.sign.Rule }, s.Survived)
	case rules.RoleChainedException:
		s.inChain = true
	case rules.RoleTraceback:
		s.addTraceback(e)
	case rules.RoleBenchmarkTotals:
		s.addBenchmarkTotal(e)
	case rules.RoleCommunicator:
		s.addCommunicator(e)
	default:
		s.countLine(occurrencesOf(s.Matches, e.sign), e, maxOtherLines)
	}
}

// countLine counts an event's line, and keeps a copy unless maxLines are kept already. It returns the copy, or nil.
func (s *summarizer) countLine(o *Occurrences, e *event, maxLines int) *Line {
	o.Count++
	o.last = refTo(e.match)
	isOverBudget := s.costlyLines >= maxCopiedLines && o.Count > 1
	if !o.keepNext && (len(o.Lines) >= maxLines || isOverBudget) {
		return nil
	}
	s.costlyLines++
	needsContext := e.sign.Role == rules.RoleEvidence || e.sign.Role == rules.RoleRequestAborted
	if needsContext && s.costlyLines < maxCopiedLines {
		o.last.line = s.copyLineWithContext(e.match)
	}
	o.Lines = append(o.Lines, s.resolve(&o.last))
	o.keepNext = false
	return o.last.line
}

// addEvidence records a line that matches a rule. One that later lines may show to be harmless is kept pending.
func (s *summarizer) addEvidence(e *event) {
	rule := e.sign.Rule
	isResultOfShutdown := rule.Kind == rules.Symptom || rule.Fatal && rule.Secondary
	if s.shuttingDown && isResultOfShutdown {
		return
	}
	if awaitsClearing(rule) || e.isOnlyWarning {
		s.countLine(occurrencesOf(s.pending, e.sign), e, maxEvidenceLines)
		return
	}
	occurrences := occurrencesOf(s.Matches, e.sign)
	line := s.countLine(occurrences, e, maxEvidenceLines)
	if occurrences.Count == 1 {
		s.addRareLines(line, e.match.FirstRow)
		s.keepNearestFacts(rule)
	}
	if rule.Kind != rules.RedHerring && rule.Severity != finding.Warning {
		isFirstFailureOfStartup := !s.started && !s.hasFailed
		isNCCLWarning := logline.IsNCCLWarning(s.block.text.Row(e.match.FirstRow))
		s.onlyNCCLWarned = (s.onlyNCCLWarned || isFirstFailureOfStartup) && isNCCLWarning
		s.hasFailed = true
		s.noteKnownFailure(rule)
	}
}

// keepNearestFacts keeps, for each fact of a rule, its latest line and its next. It is called at the rule's first line.
func (s *summarizer) keepNearestFacts(rule *rules.Rule) {
	for _, fact := range rule.Facts {
		o := occurrencesOf(s.Matches, fact)
		o.keepNext = true
		if o.last.isSet && !slices.Contains(o.Lines, s.resolve(&o.last)) {
			o.Lines = append(o.Lines, o.last.line)
		}
	}
}

// movePending moves the pending evidence of the chosen rules into one of the summary's maps.
func (s *summarizer) movePending(isChosen func(*rules.Rule) bool, to map[*rules.Sign]*Occurrences) {
	for sign, occurrences := range s.pending {
		if isChosen(sign.Rule) {
			occurrencesOf(to, sign).appendLater(occurrences)
			delete(s.pending, sign)
		}
	}
}

// awaitsClearing reports whether only one of a rule's own ClearedBy signs makes its pending evidence harmless.
func awaitsClearing(r *rules.Rule) bool { return len(r.ClearedBy) > 0 }

// awaitsProgress reports whether any progress makes a rule's pending evidence harmless.
func awaitsProgress(r *rules.Rule) bool { return len(r.ClearedBy) == 0 }

// confirmPending makes all pending evidence count, because a failure or the end of the log came before any recovery.
func (s *summarizer) confirmPending() {
	if len(s.pending) > 0 {
		s.movePending(awaitsClearing, s.Matches)
		s.movePending(awaitsProgress, s.Warnings)
	}
}

// minRecoveryLines is how many lines of progress show that an exception was survived.
// A dying server still prints a few.
const minRecoveryLines = 4

// addProgress records a line that shows work being done, which makes the warnings before it harmless.
func (s *summarizer) addProgress(e *event) {
	s.progress = refTo(e.match)
	s.progressRow = e.match.LastRow
	s.started = true
	s.hasRareLines = false
	s.lastExceptionIsKnown = false
	s.errorsBeforeProgress = len(s.Errors)
	s.diedSinceProgress = false
	s.progressSinceCrash++
	if s.progressSinceCrash >= minRecoveryLines {
		s.crash = nil
	}
	if len(s.pending) > 0 {
		s.movePending(awaitsProgress, s.Survived)
	}
}

// addReady records the end of a start-up, which shows that the errors during it did no harm.
func (s *summarizer) addReady(e *event) {
	if s.onlyNCCLWarned && len(s.Crashes) == 0 { // NCCL found another transport, such as sockets.
		s.markSurvived(func(r *rules.Rule) bool { return r.Fatal })
		s.started = false
	}
	s.onlyNCCLWarned = false
	if !s.started && e.sign.Name == "answered" {
		s.markSurvived(func(r *rules.Rule) bool { return r.Transient })
	}
	if !s.started && len(s.Crashes) == 0 {
		s.StartupErrors = s.Errors
		s.Errors = nil
		s.UnfinishedTraceback = nil
	} else {
		s.setAsideRestartErrors()
	}
	s.crash = nil
	s.shuttingDown = false
	s.addProgress(e)
}

// markSurvived moves all evidence so far of the chosen rules to Summary.Survived.
func (s *summarizer) markSurvived(isChosen func(*rules.Rule) bool) {
	for _, bySign := range []map[*rules.Sign]*Occurrences{s.Warnings, s.Matches} {
		for sign, occurrences := range bySign {
			if sign.Role == rules.RoleEvidence && isChosen(sign.Rule) {
				occurrencesOf(s.Survived, sign).appendLater(occurrences)
				delete(bySign, sign)
			}
		}
	}
}

var requestTotalPattern = regexp.MustCompile(`requests\W+(\d{1,9})\b`)

// addBenchmarkTotal adds the number in a line such as "Successful requests: 200" to the summary's totals.
func (s *summarizer) addBenchmarkTotal(e *event) {
	groups := requestTotalPattern.FindSubmatch(s.block.text.Row(e.match.FirstRow))
	if groups == nil {
		return
	}
	count, _ := strconv.Atoi(string(groups[1])) // The pattern allows only numbers that fit.
	if e.sign.Name == "failed" {
		s.Failed = max(s.Failed, 0) + count
		return
	}
	s.Successful = max(s.Successful, 0) + count
	if s.SuccessfulLine == nil {
		s.SuccessfulLine = s.copyLine(e.match)
	}
	if count > 0 {
		s.movePending(awaitsProgress, s.Survived)
	}
}

// addCommunicator learns a process's rank from the largest NCCL communicator that it joins.
func (s *summarizer) addCommunicator(e *event) {
	s.costlyLines++
	if s.costlyLines > maxParsedCommunicators {
		return
	}
	row := string(s.block.text.Row(e.match.FirstRow))
	process := logline.ParseNCCLProcess(row)
	rank, size := logline.ParseNCCLRank(row)
	if process != "" && size > s.ncclRanks[process].communicatorSize && len(s.ncclRanks) < maxNCCLProcesses {
		s.ncclRanks[process] = ncclRank{rank, size}
	}
}

// updateTimedLines sets Summary.FirstTimed and Summary.LastTimed from the rows at both ends of the current block.
func (s *summarizer) updateTimedLines() {
	b := s.block
	for row := b.firstRow; s.FirstTimed == nil && row < min(b.endRow, b.firstRow+maxTracebackRows); row++ {
		if !logline.HasTimeOfDay(b.text.Row(row)) {
			continue
		}
		if line := s.copyRow(row); line.Timestamp().Known() {
			s.FirstTimed = line
		}
	}
	if row, ok := b.timedRowAtOrAbove(b.endRow - 1); ok {
		s.LastTimed = s.copyRow(row)
	}
}

// finish decides whatever was still waiting for later lines, and returns the summary.
func (s *summarizer) finish() *Summary {
	if s.endsWithinLine {
		s.Lines++
	}
	s.confirmPending()
	s.confirmCrash()
	s.endDecodeRun()
	for _, bySign := range []map[*rules.Sign]*Occurrences{s.Matches, s.Warnings, s.Survived} {
		for sign, occurrences := range bySign {
			if occurrences.Count == 0 {
				delete(bySign, sign)
			} else if len(occurrences.Lines) == 0 {
				occurrences.Lines = []*Line{occurrences.Last()}
			}
		}
	}
	return s.Summary
}
