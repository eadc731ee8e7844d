package trace

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// This file decides which files in a folder are part of the trace. Copying one capture over another, or a file
// manager's "00000001 (1).arrow", leaves segments there that are not.

// findSegments returns the segments of a trace, and the names of the other Arrow files among them.
func findSegments(folder string, m manifest) (segments []*segment, strays []string, err error) {
	names, err := listSegments(folder)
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
		s := openSegment(folder, name)
		switch {
		case listed[name]:
			s.checkOrigin(m.ID)
			segments = append(segments, s)
		case !m.Complete && segmentNumber(name) > 0 && (s.damage() != nil || s.isOf(m.ID)):
			segments = append(segments, s) // It was stored after the manifest was last written.
		default:
			others = append(others, s)
		}
	}
	if m.ID == "" && !m.Complete {
		var foreign []*segment
		segments, foreign = separateByContent(segments)
		others = append(others, foreign...)
	}

	replaced := replacedBy(segments)
	for _, s := range others {
		isMergedAlready := m.ID != "" && s.isOf(m.ID) && replaced[s.name]
		if !isMergedAlready {
			strays = append(strays, s.name)
		}
	}
	return slices.DeleteFunc(segments, func(s *segment) bool { return replaced[s.name] }), strays, nil
}

func replacedBy(segments []*segment) map[string]bool {
	replaced := map[string]bool{}
	for _, s := range segments {
		for _, name := range s.Replaces {
			replaced[name] = true
		}
	}
	return replaced
}

// isOf reports whether the segment was written for that trace, under the name that it has now.
func (s *segment) isOf(traceID string) bool {
	return s.Trace == traceID && (s.Name == s.name || s.Name == "")
}

// checkOrigin condemns a file that has taken the place of one of the trace's segments.
func (s *segment) checkOrigin(traceID string) {
	if s.damage() != nil || s.isOf(traceID) {
		return
	}
	origin := "a segment of another capture"
	if s.Trace == traceID {
		origin = "a copy of " + s.Name
	}
	s.condemn(fmt.Errorf("it has been overwritten with %s", origin))
	s.segmentIndex = segmentIndex{} // Its workers and times are not this trace's.
}

// separateByContent sorts the segments of an unfinished trace that has no id. Two with the same index are copies. A
// merged segment that does not span one that it claims to replace shows that the merged ones are another capture's.
func separateByContent(segments []*segment) (own, foreign []*segment) {
	byName := map[string]*segment{}
	for _, s := range segments {
		byName[s.name] = s
	}
	mergedAreForeign := slices.ContainsFunc(segments, func(s *segment) bool {
		return slices.ContainsFunc(s.Replaces, func(name string) bool {
			return byName[name] != nil && !s.spans(byName[name])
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

func (s *segment) spans(other *segment) bool {
	start, end := int64(math.MaxInt64), int64(math.MinInt64)
	for _, p := range s.Parts {
		start, end = min(start, p.Start), max(end, p.End)
	}
	return !slices.ContainsFunc(other.Parts, func(p part) bool { return p.Start < start || p.End > end })
}

// strayWarnings says what a trace's folder holds that a reader could take for part of the trace.
func strayWarnings(folder string, strays []string) (warnings []Warning) {
	const id = "stray-files"
	if len(strays) > 0 {
		warnings = append(warnings, Warning{
			ID:      id,
			Message: fmt.Sprintf("%s: left out what is not part of this trace: %s", folder, abbreviate(strays)),
			Advice:  "These are copies, or come from another capture. Delete them, or copy the trace again to a new folder.",
		})
	}
	if nested := nestedTraces(folder); len(nested) > 0 {
		warnings = append(warnings, Warning{
			ID: id,
			Message: fmt.Sprintf(
				"%s: left out another trace inside it, which may be newer: %s",
				folder,
				abbreviate(nested),
			),
			Advice: "`cp -r` copies into a folder that exists already. Name the inner trace to read it, or move it out.",
		})
	}
	return warnings
}

func nestedTraces(folder string) (names []string) {
	entries, _ := os.ReadDir(folder) // A trace can be read without the right to list its folder.
	for _, entry := range entries {
		if !entry.IsDir() || strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		header, _, _ := readManifestHeader(filepath.Join(folder, entry.Name()))
		if header.Format == formatName {
			names = append(names, entry.Name())
		}
	}
	return names
}

func abbreviate(names []string) string {
	const shown = 3 // More would not fit in a line of a report.
	if len(names) <= shown {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
}
