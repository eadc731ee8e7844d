package scan

import (
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/logs/logline"
	"github.com/kernelight/kernelight/analyze/internal/logs/phrase"
	"github.com/kernelight/kernelight/analyze/internal/logs/rules"
)

// errorState is the part of a summarizer that follows the errors that no rule knows.
type errorState struct {
	// crash is the first exception that the program has not yet been seen to survive, or nil.
	crash              *Line
	progressSinceCrash int
	// inChain is set from the sentence that joins two tracebacks until the exception of the second.
	inChain bool
	// lastExceptionIsKnown is set if the latest exception matched a cause, or wrapped one that did.
	lastExceptionIsKnown bool
	// chain holds the unknown exceptions that led to the latest one.
	chain []*Line
	// errorsBeforeProgress is how many of Summary.Errors came before the latest progress.
	errorsBeforeProgress int
	diedSinceProgress    bool
}

// setAsideRestartErrors is called when a server becomes ready for the second time in a log. It moves the errors since
// the last progress to Summary.StartupErrors, unless they may show how the previous run ended.
func (s *summarizer) setAsideRestartErrors() {
	from := min(s.errorsBeforeProgress, len(s.Errors))
	recent := s.Errors[from:]
	hasException := slices.ContainsFunc(recent, func(e *UnknownError) bool { return e.IsException })
	if !hasException && !s.diedSinceProgress && len(s.StartupErrors) < maxUnknownErrors {
		s.StartupErrors = append(s.StartupErrors, recent...)
		s.Errors = s.Errors[:from]
	}
}

// addUnknownError records an error that no rule knows. An exception that only wraps a known cause is left out.
func (s *summarizer) addUnknownError(e *event) {
	if s.shuttingDown {
		return
	}
	if e.isException {
		wrapsKnownCause := s.inChain && s.lastExceptionIsKnown
		s.confirmPending()
		if !s.inChain {
			s.chain = s.chain[:0]
		}
		s.inChain = false
		s.lastExceptionIsKnown = wrapsKnownCause
		if wrapsKnownCause {
			return
		}
	}
	s.costlyLines++
	if s.costlyLines > maxExaminedErrors {
		return
	}
	template := logline.TemplateHash(s.block.text.Row(e.match.FirstRow))
	index := slices.IndexFunc(s.Errors, func(other *UnknownError) bool { return other.templateHash == template })
	if index >= 0 {
		s.Errors[index].Count++
	}
	isNew := index < 0 && len(s.Errors) < maxUnknownErrors
	isCrash := e.isException && s.crash == nil
	if !isNew && !isCrash {
		return
	}
	var line *Line
	if isNew || s.costlyLines < maxRepeatedCrashContexts {
		line = s.copyLineWithContext(e.match)
		s.addRareLines(line, e.match.FirstRow)
	} else {
		line = s.copyLine(e.match)
	}
	if isNew {
		unknown := &UnknownError{Line: line, Count: 1, IsException: e.isException, templateHash: template}
		s.Errors = append(s.Errors, unknown)
	}
	if isCrash {
		s.crash = line
		s.progressSinceCrash = 0
	}
	if e.isException && len(s.chain) < maxUnknownErrors {
		s.chain = append(s.chain, line)
	}
}

// addTraceback records the exception that ends a traceback, if nothing else has matched it. That finds the exceptions
// whose names do not end in Error or Exception.
func (s *summarizer) addTraceback(e *event) {
	s.costlyLines++
	if s.shuttingDown || s.costlyLines > maxExaminedErrors {
		return
	}
	row, hasException := s.block.exceptionRow(e.match.FirstRow)
	switch {
	case !hasException && s.UnfinishedTraceback == nil:
		s.UnfinishedTraceback = s.copyLineWithContext(e.match)
	case hasException && s.block.flags[row]&(rowIgnored|rowHasEvidence|rowErrorHandled|rowShutdown) == 0:
		s.addUnknownError(&event{match: phrase.Match{FirstRow: row, LastRow: row}, isException: true})
	}
}

// dropChainedExceptions forgets the unknown exceptions that were raised on the way to a known cause or to Ctrl-C,
// since they are part of that.
func (s *summarizer) dropChainedExceptions() {
	if !s.inChain {
		return
	}
	s.Errors = slices.DeleteFunc(s.Errors, func(e *UnknownError) bool { return slices.Contains(s.chain, e.Line) })
	if slices.Contains(s.chain, s.crash) {
		s.crash = nil
	}
	s.chain = s.chain[:0]
	s.inChain = false
}

// noteKnownFailure updates the state of the unknown errors when a line matches a cause or a symptom.
func (s *summarizer) noteKnownFailure(rule *rules.Rule) {
	s.confirmPending()
	if rule.Kind == rules.Cause {
		s.dropChainedExceptions()
		s.lastExceptionIsKnown = true
	}
	if rule.Fatal || rule.Secondary {
		s.confirmCrash()
	}
	if rule.Fatal {
		s.diedSinceProgress = true
		s.started = true // A later start is then a restart, which does not make this failure harmless.
	}
}

// confirmCrash adds the exception that has not been survived, if there is one, to Summary.Crashes.
func (s *summarizer) confirmCrash() {
	if s.crash != nil && len(s.Crashes) < maxOtherLines && !slices.Contains(s.Crashes, s.crash) {
		s.Crashes = append(s.Crashes, s.crash)
	}
}
