package trace

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/internal/format"
)

// maxNamesInMessage is how many file names fit in one line of a report.
const maxNamesInMessage = 3

// This file decides which files in a directory are part of the trace. Copying one capture over another, or a file
// manager's "00000001 (1).arrow", leaves segments there that are not.

// findSegments returns the segments that belong to the trace in dir, and the names of the other Arrow files there.
func findSegments(dir string, m manifest) (segments []*segment, strays []string, err error) {
	names, err := listSegments(dir)
	if err != nil {
		return nil, nil, err
	}
	listed := map[string]bool{}
	for _, name := range m.Segments {
		if isSegmentName(name) {
			listed[name] = true
			names = append(names, name)
		}
	}
	slices.Sort(names)

	var others []*segment
	for _, name := range slices.Compact(names) {
		s := openSegment(dir, name)
		switch {
		case listed[name]:
			s.checkOrigin(m.ID)
			segments = append(segments, s)
		case !m.Complete && segmentNumber(name) > 0 && (s.damage() != nil || s.belongsTo(m.ID)):
			segments = append(segments, s) // It was stored after the manifest was last written.
		default:
			others = append(others, s)
		}
	}
	if m.ID == "" && !m.Complete {
		var foreign []*segment
		segments, foreign = separateForeignSegments(segments)
		others = append(others, foreign...)
	}

	replaced := replacedSegmentNames(segments)
	for _, s := range others {
		isMergedAlready := m.ID != "" && s.belongsTo(m.ID) && replaced[s.name]
		if !isMergedAlready {
			strays = append(strays, s.name)
		}
	}
	return slices.DeleteFunc(segments, func(s *segment) bool { return replaced[s.name] }), strays, nil
}

// replacedSegmentNames returns the names of the segments that were merged into any of the given ones.
func replacedSegmentNames(segments []*segment) map[string]bool {
	replaced := map[string]bool{}
	for _, s := range segments {
		for _, name := range s.Replaces {
			replaced[name] = true
		}
	}
	return replaced
}

// belongsTo reports whether the segment was written for the given trace, under the file name that it has now.
func (s *segment) belongsTo(traceID string) bool {
	return s.Trace == traceID && (s.Name == s.name || s.Name == "")
}

// checkOrigin marks the segment as damaged if its file has been overwritten with another segment.
func (s *segment) checkOrigin(traceID string) {
	if s.damage() != nil || s.belongsTo(traceID) {
		return
	}
	origin := "a segment of another capture"
	if s.Trace == traceID {
		origin = "a copy of " + s.Name
	}
	s.markDamaged(fmt.Errorf("it has been overwritten with %s", origin))
	s.segmentIndex = segmentIndex{} // Its workers and times are not this trace's.
}

// separateForeignSegments tells the segments of an unfinished trace that has no id from those copied in among them.
// A segment with the same index as an earlier one is a copy. If a merged segment does not cover the times of one that
// it claims to replace, all the merged segments come from another capture.
func separateForeignSegments(segments []*segment) (own, foreign []*segment) {
	byName := map[string]*segment{}
	for _, s := range segments {
		byName[s.name] = s
	}
	mergedAreForeign := slices.ContainsFunc(segments, func(s *segment) bool {
		return slices.ContainsFunc(s.Replaces, func(name string) bool {
			return byName[name] != nil && !s.coversTimesOf(byName[name])
		})
	})
	seen := map[string]bool{}
	for _, s := range segments {
		index := fmt.Sprint(s.segmentIndex)
		isCopy := seen[index] && len(s.Parts) > 0
		seen[index] = true
		if isCopy || mergedAreForeign && len(s.Replaces) > 0 {
			foreign = append(foreign, s)
		} else {
			own = append(own, s)
		}
	}
	return own, foreign
}

// coversTimesOf reports whether all of the other segment's events lie within this segment's time range.
func (s *segment) coversTimesOf(other *segment) bool {
	start, end := int64(math.MaxInt64), int64(math.MinInt64)
	for _, p := range s.Parts {
		start = min(start, p.Start)
		end = max(end, p.End)
	}
	return !slices.ContainsFunc(other.Parts, func(p partIndex) bool { return p.Start < start || p.End > end })
}

// strayWarnings warns of stray segments, and of traces nested in dir. A user could take either for part of the trace.
func strayWarnings(dir string, strays []string) (warnings []Warning) {
	if len(strays) > 0 {
		names := format.FirstFew(strays, maxNamesInMessage, ", ")
		warnings = append(warnings, Warning{
			ID:      strayFilesID,
			Message: fmt.Sprintf("%s: left out what is not part of this trace: %s", dir, names),
			Advice: "These are copies, or come from another capture. " +
				"Delete them, or copy the trace again to a new directory.",
		})
	}
	if nested := nestedTraces(dir); len(nested) > 0 {
		names := format.FirstFew(nested, maxNamesInMessage, ", ")
		warnings = append(warnings, Warning{
			ID:      strayFilesID,
			Message: fmt.Sprintf("%s: left out another trace inside it, which may be newer: %s", dir, names),
			Advice: "`cp -r` copies into a directory that exists already. " +
				"Name the inner trace to read it, or move it out.",
		})
	}
	return warnings
}

// nestedTraces returns the names of the subdirectories of dir that are traces themselves.
func nestedTraces(dir string) (names []string) {
	entries, _ := os.ReadDir(dir) // A trace can be read without the right to list its directory.
	for _, entry := range entries {
		if !entry.IsDir() || strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		header, _, _ := readManifestHeader(filepath.Join(dir, entry.Name()))
		if header.Format == formatName {
			names = append(names, entry.Name())
		}
	}
	return names
}
