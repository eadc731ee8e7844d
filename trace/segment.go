package trace

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/kernelight/kernelight/trace/internal/checksum"
)

const (
	// A writer starts a new segment at either of these sizes, which bounds the memory of writers and readers.
	maxSegmentRows      = 1 << 17
	maxSegmentTextBytes = 16 << 20
	// maxSegmentBytes is the largest file that a reader will load. No writer comes near it.
	maxSegmentBytes = 256 << 20
)

// segmentIndex describes a segment's content. It is stored, with a checksum, in the segment's schema metadata.
type segmentIndex struct {
	// Trace and Name are the id of the trace that it was written for, and its name there. Older segments have neither.
	Trace string      `json:"trace,omitempty"`
	Name  string      `json:"name,omitempty"`
	Parts []partIndex `json:"parts"`
	// Replaces names the segments that were merged into this one. They can
	// outlive it only if the writer was killed before it removed them.
	Replaces []string `json:"replaces,omitempty"`
}

// partIndex describes a part, which is one Arrow record batch. A part holds either one worker's device events or its
// other events, so that a query decompresses little that it did not ask for.
type partIndex struct {
	Worker int32    `json:"worker"`
	Kinds  []string `json:"kinds"`
	Rows   int      `json:"rows"`
	Start  int64    `json:"start_ns"`
	End    int64    `json:"end_ns"`
}

// segment is one Arrow file of a trace.
type segment struct {
	// name is the file's path inside the trace's directory, with forward slashes.
	name string
	segmentIndex
	// textSize is the number of bytes in its dictionaries. Only the segment's writer knows it.
	textSize int

	// A Rolling trace uses these fields to expire the segment. The lock of its segmentStore guards them.
	storedAt time.Time
	readers  int
	expired  bool

	verified sync.Once
	mu       sync.Mutex
	err      error // It is the first reason why the segment cannot be read.
}

// listSegments returns the names of all Arrow files in a trace's segment directories.
func listSegments(dir string) ([]string, error) {
	var names []string
	for _, sub := range []string{eventsDir, countersDir} {
		entries, err := os.ReadDir(filepath.Join(dir, sub))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for _, entry := range entries {
			if name := sub + "/" + entry.Name(); isSegmentName(name) {
				names = append(names, name)
			}
		}
	}
	return names, nil
}

// openSegment reads only a segment's index. If that fails, it returns a segment that is marked as damaged.
func openSegment(dir, name string) *segment {
	s := &segment{name: name}
	file, err := os.Open(filepath.Join(dir, name))
	if err != nil {
		s.markDamaged(err)
		return s
	}
	defer file.Close()
	index, err := checksum.ReadIndex(file)
	if err == nil {
		err = unmarshalBounded(index, &s.segmentIndex)
	}
	s.markDamaged(err)
	return s
}

// verify checks the checksum of the whole file, the first time that it is called. It returns the segment's damage.
func (s *segment) verify(dir string) error {
	s.verified.Do(func() {
		path := filepath.Join(dir, s.name)
		if info, err := os.Stat(path); err == nil && info.Size() > maxSegmentBytes {
			s.markDamaged(fmt.Errorf("it is over the limit of %d MiB", maxSegmentBytes>>20))
			return
		}
		content, err := os.ReadFile(path)
		if err == nil {
			err = checksum.Verify(content)
		}
		s.markDamaged(err)
	})
	return s.damage()
}

// markDamaged records err as the reason why the segment cannot be read, unless err is nil or there is one already.
func (s *segment) markDamaged(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err == nil {
		s.err = withoutPath(err)
	}
}

// damage returns the reason why the segment cannot be read, or nil if none is known.
func (s *segment) damage() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

// rows returns the number of events in the segment.
func (s *segment) rows() (total int) {
	for _, p := range s.Parts {
		total += p.Rows
	}
	return total
}

// dir returns the subdirectory of the trace that holds the segment: "events" or "counters".
func (s *segment) dir() string {
	dir, _, _ := strings.Cut(s.name, "/")
	return dir
}

var segmentNamePattern = regexp.MustCompile(`/(\d{8,9})\.arrow$`)

// segmentNumber returns the number in a segment's file name, or 0 if no writer would give that name.
func segmentNumber(name string) int {
	match := segmentNamePattern.FindStringSubmatch(name)
	if match == nil {
		return 0
	}
	number, _ := strconv.Atoi(match[1]) // Nine digits always fit.
	return number
}

// isSegmentName reports whether name is an Arrow file directly inside a segment directory. This keeps a manifest from
// pointing outside its trace, and excludes the hidden file that an archive made on macOS leaves beside each file.
func isSegmentName(name string) bool {
	dir, file, _ := strings.Cut(name, "/")
	_, known := storedColumns[dir]
	return known && file == filepath.Base(file) && strings.HasSuffix(file, ".arrow") && !strings.HasPrefix(file, ".")
}
