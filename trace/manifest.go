package trace

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

const (
	formatName    = "kernelight-trace"
	formatVersion = 1

	manifestFile = "manifest.json"
	eventsDir    = "events"
	countersDir  = "counters"
)

// These limits bound the memory that a manifest or a segment's index can take. They are far above any real cluster's.
const (
	maxManifestBytes = 64 << 20
	maxJSONObjects   = 400_000
	maxJSONValues    = 4_000_000
)

// manifest is the content of a trace's manifest.json.
type manifest struct {
	manifestHeader
	// ID is random, and is sealed into each segment too. Older traces have none.
	ID string `json:"id,omitempty"`
	// Complete is false while a capture runs, and stays so if it is killed.
	Complete bool      `json:"complete"`
	Workers  []Worker  `json:"workers"`
	Warnings []Warning `json:"warnings,omitempty"`
	// Segments are all that a complete trace has. An unfinished one may have newer ones too.
	Segments []string `json:"segments"`
	// Files are those that Writer.AddFile stored.
	Files []string `json:"files,omitempty"`
}

// IsTrace reports whether path is a trace's directory. A damaged trace counts, if its manifest or a segment is intact.
func IsTrace(path string) bool {
	if header, _, _ := readManifestHeader(path); header.Format == formatName {
		return true
	}
	names, _ := listSegments(path)
	return slices.ContainsFunc(names, func(name string) bool { return openSegment(path, name).damage() == nil })
}

// manifestHeader holds the fields that every version of the manifest has.
type manifestHeader struct {
	Format  string `json:"format"`
	Version int    `json:"version"`
}

// readManifestHeader reads the manifest in dir, and returns its header and its whole text.
func readManifestHeader(dir string) (header manifestHeader, text []byte, err error) {
	file, err := os.Open(filepath.Join(dir, manifestFile))
	if err != nil {
		return header, nil, err
	}
	defer file.Close()
	text, err = io.ReadAll(io.LimitReader(file, maxManifestBytes+1))
	if err == nil {
		err = unmarshalBounded(text, &header)
	}
	return header, text, err
}

// unmarshalBounded is json.Unmarshal, but refuses text that would decode to far more memory than its own size, as a
// long list of empty objects does.
func unmarshalBounded(text []byte, into any) error {
	tooManyObjects := bytes.Count(text, []byte("{")) > maxJSONObjects
	tooManyValues := bytes.Count(text, []byte(",")) > maxJSONValues
	if len(text) > maxManifestBytes || tooManyObjects || tooManyValues {
		return errors.New("it is over the limit of 64 MiB, 400,000 objects or 4 million values")
	}
	return json.Unmarshal(text, into)
}

// readManifest reads the manifest in dir. It fails unless that has a format version which this release can read.
func readManifest(dir string) (m manifest, err error) {
	header, text, err := readManifestHeader(dir)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return m, fmt.Errorf("%s: not a whole trace: it has no %s", dir, manifestFile)
	case err != nil:
	case header.Format != formatName || header.Version < 1:
		return m, fmt.Errorf("%s: not a Kernelight trace: %s names another format", dir, manifestFile)
	case header.Version > formatVersion:
		return m, fmt.Errorf("%s: trace format version %d is newer than this Kernelight reads (%d); upgrade Kernelight",
			dir, header.Version, formatVersion)
	default:
		err = json.Unmarshal(text, &m)
	}
	if err != nil {
		return m, fmt.Errorf("%s: cannot read %s: %w", dir, manifestFile, err)
	}
	return m, nil
}

// write replaces the manifest in dir atomically. If durable is set, it waits for the disk.
func (m *manifest) write(dir string, durable bool) error {
	text, err := json.MarshalIndent(m, "", "  ")
	if err != nil {
		return err
	}
	return writeAtomically(dir, manifestFile, append(text, '\n'), durable)
}
