package ascend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/internal/textio"
	"github.com/kernelight/kernelight/trace/internal/importkit"
)

// A profile directory holds one process's recording. torch_npu's is laid out as below. msprof's is a PROF_ directory
// by itself.
//
//	HOST_PID_TIME_ascend_pt/
//	    profiler_info_RANK.json
//	    ASCEND_PROFILER_OUTPUT/    trace_view.json, kernel_details.csv and the database
//	    FRAMEWORK/                 raw data
//	    PROF_N_TIME_ID/            msprof's raw data, and its own timelines and tables

const outputDirName = "ASCEND_PROFILER_OUTPUT"

var (
	frameworkDirName = regexp.MustCompile(`_ascend_(pt|ms)$`)
	msprofDirName    = regexp.MustCompile(`^PROF_\d+_\d+_`)
)

// absolutePath returns the absolute form of a path, or the path itself if there is none.
func absolutePath(path string) string {
	if absolute, err := filepath.Abs(path); err == nil {
		return absolute
	}
	return path
}

// profileDirOf returns the profile directory that a file lies in, or "" if it lies in none.
func profileDirOf(path string) string {
	const maxDepth = 5 // The deepest files are in NAME_ascend_pt/PROF_1_2_X/device_0/sqlite.
	msprofDir := ""
	dir := absolutePath(path)
	for range maxDepth {
		dir = filepath.Dir(dir)
		switch {
		case filepath.Base(dir) == outputDirName:
			return filepath.Dir(dir)
		case frameworkDirName.MatchString(dir), msprofDir != "" && hasOutputDir(dir):
			return dir
		case msprofDir != "":
			return msprofDir
		case msprofDirName.MatchString(filepath.Base(dir)):
			msprofDir = dir
		}
	}
	return msprofDir
}

func hasOutputDir(dir string) bool {
	info, err := os.Stat(filepath.Join(dir, outputDirName))
	return err == nil && info.IsDir()
}

// profileFileOf returns what this package has recognized a file as, or nil.
func profileFileOf(file *importkit.File) profileFile {
	if s, isAscend := file.Source.(*source); isAscend && file.Err == nil {
		return s.files[0]
	}
	return nil
}

// groupFiles gives each of this format's files its rank, and keeps one form of each profile directory's recording.
func groupFiles(ctx context.Context, all []*importkit.File) {
	filesByDir := map[string][]*importkit.File{}
	infoFiles := infoFileCache{}
	for _, file := range all {
		if s, isAscend := file.Source.(*source); isAscend {
			s.worker = workerFromSurroundings(file.Input, infoFiles)
		}
		if dir := profileDirOf(file.Path); dir != "" {
			filesByDir[dir] = append(filesByDir[dir], file)
		}
	}
	isUnrecognized := func(file *importkit.File) bool { return profileFileOf(file) == nil }
	for dir, files := range filesByDir {
		recognized := slices.DeleteFunc(slices.Clone(files), isUnrecognized)
		if len(recognized) == 0 {
			explainUnparsedProfile(dir, files)
			continue
		}
		keepOnly(chooseFullestForm(ctx, recognized), files)
	}
}

// These are the forms of a recording, from the fullest to the poorest. The framework's files have its operators,
// which msprof's lack, and tables have no copies.
const (
	formFrameworkTimeline = iota
	formFrameworkDatabase
	formMsprofTimeline
	formMsprofDatabase
	formKernelDetails
	formOpSummary
	formPartialTimeline
)

// partialTimelineName matches the timelines in which msprof repeats a part of its main one.
var partialTimelineName = regexp.MustCompile(`^(task_time|step_trace|msprof_tx|hccl|api)_`)

// formOf returns the form of a recognized file, which is lower the more that form holds.
func formOf(file *importkit.File) int {
	name := filepath.Base(file.Path)
	format := profileFileOf(file).format()
	isMsprofs := strings.HasPrefix(name, "msprof")
	switch {
	case partialTimelineName.MatchString(name):
		return formPartialTimeline
	case format == formatTimeline && isMsprofs:
		return formMsprofTimeline
	case format == formatTimeline:
		return formFrameworkTimeline
	case format == formatDatabase && isMsprofs:
		return formMsprofDatabase
	case format == formatDatabase:
		return formFrameworkDatabase
	case format == formatKernelDetails:
		return formKernelDetails
	}
	return formOpSummary
}

// chooseFullestForm returns those of a profile directory's recognized files that are to be read.
func chooseFullestForm(ctx context.Context, files []*importkit.File) []*importkit.File {
	slices.SortStableFunc(files, func(a, b *importkit.File) int { return cmp.Compare(formOf(a), formOf(b)) })
	// torch_npu writes a timeline's host events first, and an export that is interrupted leaves only those.
	timeline, isTimeline := profileFileOf(files[0]).(timelineFile)
	if isTimeline && len(files) > 1 && !timeline.seemsComplete() && !timeline.hasKernels(ctx) {
		files = files[1:]
	}
	fullest := formOf(files[0])
	files = slices.DeleteFunc(files, func(file *importkit.File) bool { return formOf(file) != fullest })
	return latestExports(importkit.DropCompressedCopies(ctx, files))
}

// exportTime matches the time in the name of each file that msprof exports. A second export adds a second set.
var exportTime = regexp.MustCompile(`_\d{14,17}\.`)

// latestExports keeps the last of each set of files whose names differ only in the time of the export.
func latestExports(files []*importkit.File) []*importkit.File {
	var kept []*importkit.File
	indexByName := map[string]int{}
	for _, file := range files {
		name := exportTime.ReplaceAllString(textio.TrimCompressionSuffix(file.Path), ".")
		if i, seen := indexByName[name]; seen {
			kept[i] = file
			continue
		}
		indexByName[name] = len(kept)
		kept = append(kept, file)
	}
	return kept
}

// slicePath matches the path of a file that holds only one slice of a recording's time, or one of its devices.
// It does not match a copy of such a file, whose name has more in it.
var slicePath = regexp.MustCompile(`(_slice_\d+[\d_]*|device_\d+[/\\]\w+[/\\]\w+)\.\w+$`)

// mergeSlices makes one source of the files that are slices of a recording, and reports whether there were any.
// The other files stay sources of their own, and their events later show whether they are copies.
func mergeSlices(files []*importkit.File) bool {
	var merged *source
	for _, file := range files {
		switch {
		case !slicePath.MatchString(textio.TrimCompressionSuffix(file.Path)):
		case merged == nil:
			merged = file.Source.(*source)
		default:
			merged.files = append(merged.files, profileFileOf(file))
			file.MarkCovered()
		}
	}
	return merged != nil
}

// keepOnly has the chosen files of a profile directory read, and leaves out the rest of its files.
func keepOnly(chosen, all []*importkit.File) {
	chosenForm := formOf(chosen[0])
	hasSlices := mergeSlices(chosen)
	isChosen := map[*importkit.File]bool{}
	for _, file := range chosen {
		isChosen[file] = true
	}
	for _, file := range all {
		switch {
		case isChosen[file], file.DuplicateOf != "":
		case profileFileOf(file) != nil && formOf(file) == chosenForm: // It is an earlier export.
			file.MarkDuplicateOf(chosen[0])
		case hasSlices && namePattern(file.Path) == namePattern(chosen[0].Path):
			// It is a slice that cannot be read, so it keeps its error.
		default: // The profiler's other forms, raw data and summaries hold no other events.
			file.MarkCovered()
		}
	}
}

var digits = regexp.MustCompile(`\d+`)

// namePattern returns a file's name with each number replaced, which is what the names of slices share.
func namePattern(path string) string {
	return digits.ReplaceAllString(textio.TrimCompressionSuffix(filepath.Base(path)), "0")
}

// explainUnparsedProfile handles a profile directory that holds only raw data. It replaces the errors of all its
// files with one error, which gives the command that parses the data.
func explainUnparsedProfile(dir string, files []*importkit.File) {
	for _, file := range files {
		isRawData := errors.Is(file.Err, importkit.ErrUnknownFormat) || errors.Is(file.Err, importkit.ErrEmpty)
		if !isRawData || strings.Contains(file.Path, outputDirName) {
			return
		}
	}
	for _, file := range files {
		file.MarkCovered()
	}
	command := fmt.Sprintf("msprof --export=on --output=%q", dir)
	if strings.HasSuffix(dir, "_ascend_pt") {
		command = fmt.Sprintf("torch_npu.profiler.profiler.analyse(%q)", dir)
	}
	files[0].Err = fmt.Errorf("it is raw data, in an Ascend profile that has not been parsed; "+
		"run %s where CANN is installed", command)
}
