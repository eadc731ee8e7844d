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

	"github.com/kernelight/kernelight/trace/internal/intake"
)

var (
	frameworkFolder = regexp.MustCompile(`_ascend_(pt|ms)$`)
	msprofFolder    = regexp.MustCompile(`^PROF_\d+_\d+_`)
)

func absolute(path string) string {
	if full, err := filepath.Abs(path); err == nil {
		return full
	}
	return path
}

// profilerFolder returns the folder of one process's recording that a file lies in, or "".
func profilerFolder(path string) (found string) {
	const deepest = 5 // as in PROF_1_2_X/device_0/sqlite/
	folder := absolute(path)
	for range deepest {
		folder = filepath.Dir(folder)
		switch {
		case filepath.Base(folder) == "ASCEND_PROFILER_OUTPUT":
			return filepath.Dir(folder)
		case frameworkFolder.MatchString(folder), found != "" && holdsOutput(folder):
			return folder
		case found != "":
			return found
		case msprofFolder.MatchString(filepath.Base(folder)):
			found = folder
		}
	}
	return found
}

func holdsOutput(folder string) bool {
	info, err := os.Stat(filepath.Join(folder, "ASCEND_PROFILER_OUTPUT"))
	return err == nil && info.IsDir()
}

func partOf(f *intake.Found) *part {
	if s, ok := f.Source.(*source); ok && f.Err == nil {
		return &s.parts[0]
	}
	return nil
}

// extract matches the timelines in which msprof repeats a part of its main one.
var extract = regexp.MustCompile(`^(task_time|step_trace|msprof_tx|hccl|api)_`)

// poverty orders the forms of a recording. The framework's files have its operators, and tables have no copies.
func poverty(f *intake.Found) int {
	name := filepath.Base(f.Path)
	place := 2 * slices.Index(
		[]string{"ascend-trace-view", "ascend-db", "ascend-kernel-details", "ascend-op-summary"},
		partOf(f).format(),
	)
	switch {
	case extract.MatchString(name):
		return 10
	case strings.HasPrefix(name, "msprof"):
		return 3 + place
	case place >= 4:
		return 2 + place
	}
	return place
}

func richerFirst(a, b *intake.Found) int { return cmp.Compare(poverty(a), poverty(b)) }

// gather reads only one of the forms in which a profiler's folder holds its recording.
func gather(ctx context.Context, all []*intake.Found) {
	inFolder, neighbours := map[string][]*intake.Found{}, neighbourCache{}
	for _, f := range all {
		if s, ok := f.Source.(*source); ok {
			s.worker = workerAround(f.Path, neighbours)
		}
		if folder := profilerFolder(f.Path); folder != "" {
			inFolder[folder] = append(inFolder[folder], f)
		}
	}
	for folder, files := range inFolder {
		gatherFolder(ctx, folder, files)
	}
}

func gatherFolder(ctx context.Context, folder string, files []*intake.Found) {
	forms := slices.DeleteFunc(slices.Clone(files), func(f *intake.Found) bool { return partOf(f) == nil })
	if len(forms) == 0 {
		explainRaw(folder, files)
		return
	}
	slices.SortStableFunc(forms, richerFirst)
	// torch_npu writes a timeline's host events first, and an export that is interrupted leaves only those.
	t, isTimeline := partOf(forms[0]).form.(timeline)
	if isTimeline && len(forms) > 1 && !t.seemsClosed() && !t.hasKernels(ctx) {
		forms = forms[1:]
	}
	best := poverty(forms[0])
	forms = slices.DeleteFunc(forms, func(f *intake.Found) bool { return poverty(f) != best })
	chosen := latestExports(intake.WithoutPackedTwins(ctx, forms))
	// Files of the chosen form that are no slices stay inputs of their own. Their events show whether they are copies.
	stays := map[*intake.Found]bool{}
	var joined *source
	for _, f := range chosen {
		stays[f] = true
		switch {
		case !slice.MatchString(f.Path):
		case joined == nil:
			joined = f.Source.(*source)
		default:
			joined.parts = append(joined.parts, *partOf(f))
			f.Join()
		}
	}
	for _, f := range files {
		switch {
		case stays[f], f.Repeats != "":
		case partOf(f) != nil && poverty(f) == best: // It is an earlier export in the same form.
			f.SetAside(chosen[0])
		case joined != nil && formOf(f.Path) == formOf(chosen[0].Path): // It is a slice that cannot be read.
		default: // The profiler's other forms, raw data and summaries hold no other events.
			f.Join()
		}
	}
}

var digits = regexp.MustCompile(`\d+`)

// formOf returns what the names of one form's slices share.
func formOf(path string) string {
	return digits.ReplaceAllString(strings.TrimSuffix(filepath.Base(path), ".gz"), "0")
}

// exportTime is in the name of each file that msprof exports, and it may be run again.
var exportTime = regexp.MustCompile(`_\d{14,17}\.`)

// latestExports keeps the slices and the devices of a recording, but only one export of each.
func latestExports(files []*intake.Found) (kept []*intake.Found) {
	places := map[string]int{}
	for _, f := range files {
		stem := exportTime.ReplaceAllString(strings.TrimSuffix(f.Path, ".gz"), ".")
		if place, found := places[stem]; found {
			kept[place] = f
		} else {
			places[stem] = len(kept)
			kept = append(kept, f)
		}
	}
	return kept
}

// slice matches the path of a file that holds only some of a recording. A copy's name has more in it.
var slice = regexp.MustCompile(`(_slice_\d+[\d_]*|device_\d+[/\\]\w+[/\\]\w+)\.\w+(\.gz)?$`)

// explainRaw speaks for a folder that the profiler has not yet parsed.
func explainRaw(folder string, files []*intake.Found) {
	isRaw := func(f *intake.Found) bool {
		return errors.Is(f.Err, intake.ErrUnknownFormat) || errors.Is(f.Err, intake.ErrEmpty)
	}
	inOutput := func(f *intake.Found) bool { return strings.Contains(f.Path, "ASCEND_PROFILER_OUTPUT") }
	if slices.ContainsFunc(files, func(f *intake.Found) bool { return !isRaw(f) || inOutput(f) }) {
		return
	}
	for _, f := range files {
		f.Join()
	}
	command := fmt.Sprintf("msprof --export=on --output=%q", folder)
	if strings.HasSuffix(folder, "_ascend_pt") {
		command = fmt.Sprintf("torch_npu.profiler.profiler.analyse(%q)", folder)
	}
	files[0].Err = fmt.Errorf(
		"it is raw data, in an Ascend profile that has not been parsed; run %s where CANN is installed",
		command,
	)
}
