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

	maxManifestSize = 64 << 20

	manifestFile   = "manifest.json"
	eventsFolder   = "events"
	countersFolder = "counters"
)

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

// IsTrace reports whether path is laid out like a trace, whole or not.
func IsTrace(path string) bool {
	if header, _, _ := readManifestHeader(path); header.Format == formatName {
		return true
	}
	names, _ := listSegments(path)
	return slices.ContainsFunc(names, func(name string) bool { return openSegment(path, name).damage() == nil })
}

// manifestHeader is what every version of the manifest has.
type manifestHeader struct {
	Format  string `json:"format"`
	Version int    `json:"version"`
}

func readManifestHeader(folder string) (header manifestHeader, text []byte, err error) {
	file, err := os.Open(filepath.Join(folder, manifestFile))
	if err != nil {
		return header, nil, err
	}
	defer file.Close()
	text, err = io.ReadAll(io.LimitReader(file, maxManifestSize+1))
	if err == nil {
		err = unmarshalBounded(text, &header)
	}
	return header, text, err
}

// unmarshalBounded refuses JSON that would take far more memory than its size, as a list of empty objects does.
func unmarshalBounded(text []byte, into any) error {
	const mostObjects, mostValues = 400_000, 4_000_000
	if len(text) > maxManifestSize || bytes.Count(text, []byte("{")) > mostObjects ||
		bytes.Count(text, []byte(",")) > mostValues {
		return errors.New("it is over the limit of 64 MiB, 400,000 objects or 4 million values")
	}
	return json.Unmarshal(text, into)
}

func readManifest(folder string) (m manifest, err error) {
	header, text, err := readManifestHeader(folder)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return m, fmt.Errorf("%s: not a whole trace: it has no %s", folder, manifestFile)
	case err != nil:
	case header.Format != formatName || header.Version < 1:
		return m, fmt.Errorf("%s: not a Kernelight trace: %s names another format", folder, manifestFile)
	case header.Version > formatVersion:
		return m, fmt.Errorf("%s: trace format version %d is newer than this Kernelight reads (%d); upgrade Kernelight",
			folder, header.Version, formatVersion)
	default:
		err = json.Unmarshal(text, &m)
	}
	if err != nil {
		return m, fmt.Errorf("%s: cannot read %s: %w", folder, manifestFile, err)
	}
	return m, nil
}

func (m *manifest) write(folder string, durable bool) error {
	text, err := json.MarshalIndent(m, "", "  ")
	if err != nil {
		return err
	}
	return writeWhole(folder, manifestFile, append(text, '\n'), durable)
}
