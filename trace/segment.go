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
	segmentRows     = 1 << 17
	segmentTextSize = 16 << 20
	maxSegmentSize  = 256 << 20
)

// segmentIndex is sealed into each segment.
type segmentIndex struct {
	// Trace and Name are the id of the trace that it was written for, and its name there. Older segments have neither.
	Trace string `json:"trace,omitempty"`
	Name  string `json:"name,omitempty"`
	Parts []part `json:"parts"`
	// Replaces names the segments that were merged into this one. They can
	// outlive it only if the writer was killed before it removed them.
	Replaces []string `json:"replaces,omitempty"`
}

// part describes one record batch: either the device events of one worker, or
// the rest. So a query unpacks little that it did not ask for.
type part struct {
	Worker int32    `json:"worker"`
	Kinds  []string `json:"kinds"`
	Rows   int      `json:"rows"`
	Start  int64    `json:"start_ns"`
	End    int64    `json:"end_ns"`
}

// segment is one Arrow file of a trace.
type segment struct {
	name string // inside the trace's folder, with forward slashes
	segmentIndex
	textSize int // of its dictionaries; only its writer knows

	// For Writer.Recent, under the workspace's lock.
	stored    time.Time
	borrowers int
	expired   bool

	verified sync.Once
	mu       sync.Mutex
	err      error
}

func listSegments(folder string) ([]string, error) {
	var names []string
	for _, sub := range []string{eventsFolder, countersFolder} {
		entries, err := os.ReadDir(filepath.Join(folder, sub))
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

// openSegment reads the index alone. A failure shows as damage.
func openSegment(folder, name string) *segment {
	s := &segment{name: name}
	file, err := os.Open(filepath.Join(folder, name))
	if err != nil {
		s.condemn(err)
		return s
	}
	defer file.Close()
	index, err := checksum.ReadIndex(file)
	if err == nil {
		err = unmarshalBounded(index, &s.segmentIndex)
	}
	s.condemn(err)
	return s
}

// verify checks the whole file, once, and returns its damage.
func (s *segment) verify(folder string) error {
	s.verified.Do(func() {
		path := filepath.Join(folder, s.name)
		if info, err := os.Stat(path); err == nil && info.Size() > maxSegmentSize {
			s.condemn(fmt.Errorf("it is over the limit of %d MiB", maxSegmentSize>>20))
			return
		}
		content, err := os.ReadFile(path)
		if err == nil {
			err = checksum.Verify(content)
		}
		s.condemn(err)
	})
	return s.damage()
}

// condemn records the first reason why the segment cannot be read, if err is one.
func (s *segment) condemn(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err == nil {
		s.err = causeOf(err)
	}
}

func (s *segment) damage() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

func (s *segment) rows() (total int) {
	for _, p := range s.Parts {
		total += p.Rows
	}
	return total
}

func (s *segment) folder() string {
	folder, _, _ := strings.Cut(s.name, "/")
	return folder
}

var numberedName = regexp.MustCompile(`/(\d{8,9})\.arrow$`)

// segmentNumber returns 0 for a name that no writer gives.
func segmentNumber(name string) int {
	match := numberedName.FindStringSubmatch(name)
	if match == nil {
		return 0
	}
	number, _ := strconv.Atoi(match[1]) // Nine digits always fit.
	return number
}

// isSegmentName keeps a manifest from pointing outside its trace, and passes
// over the hidden twin that an archive made on macOS leaves beside each file.
func isSegmentName(name string) bool {
	folder, file, _ := strings.Cut(name, "/")
	_, known := storedColumns[folder]
	return known && file == filepath.Base(file) && strings.HasSuffix(file, ".arrow") && !strings.HasPrefix(file, ".")
}
