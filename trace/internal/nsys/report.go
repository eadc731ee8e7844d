package nsys

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/kernelight/kernelight/internal/scratch"
	"github.com/kernelight/kernelight/internal/textio"
	"github.com/kernelight/kernelight/trace/internal/importkit"
)

// reportMagic starts an .nsys-rep file, and the .qdrep file of older releases.
const reportMagic = "NVIDIA Tegra Profiler Report"

// reportSource is a report. Its format is closed, and only nsys can read it.
type reportSource struct{ input *importkit.Input }

// Import has nsys export the report to a temporary directory, and imports that export.
func (s reportSource) Import(ctx context.Context, target *importkit.Target) error {
	program, err := exec.LookPath("nsys")
	if err != nil {
		return errors.New("it is an Nsight Systems report, and nsys is not on PATH; install Nsight Systems, " +
			"or run `nsys export --type sqlite REPORT` where it is installed and import the result")
	}
	dir, err := scratch.Temp("nsys")
	if err != nil {
		return fmt.Errorf("cannot make a directory for its export (set TMPDIR to a writable one): %s", err.Error())
	}
	defer func() { _ = dir.Remove() }() // A later run removes whatever stays.
	reportPath, err := s.pathForNsys(ctx, dir.Path)
	if err != nil {
		return err
	}
	exported := &importkit.Input{Path: filepath.Join(dir.Path, "export.sqlite")}
	defer exported.Close()
	if err := runExport(ctx, program, reportPath, exported.Path); err != nil {
		return err
	}
	return exportSource{exported}.Import(ctx, target)
}

// runExport runs `nsys export`. If that fails, the error quotes the end of its output.
func runExport(ctx context.Context, program, reportPath, exportPath string) error {
	command := exec.CommandContext(ctx, program, "export", "--type", "sqlite", "--output", exportPath, reportPath)
	command.WaitDelay = time.Second
	output, err := command.CombinedOutput()
	if err == nil {
		if _, statErr := os.Stat(exportPath); statErr == nil {
			return nil
		}
		err = errors.New("it wrote nothing")
	}
	const maxQuotedBytes = 400
	output = bytes.Join(bytes.Fields(output), []byte(" "))
	return fmt.Errorf("nsys could not export it (%w): %q; nsys must be no older than the one that recorded it",
		err, output[max(len(output)-maxQuotedBytes, 0):])
}

// pathForNsys returns a path to the report that is absolute, so that nsys cannot take it for a flag, and has the
// extension by which nsys recognizes a report. If necessary, that is a link in the given directory.
func (s reportSource) pathForNsys(ctx context.Context, dir string) (string, error) {
	path, err := s.input.PlainFile(ctx)
	if err != nil {
		return "", err
	}
	path, err = filepath.Abs(path)
	if err != nil {
		return "", err
	}
	if extension := filepath.Ext(path); extension == ".nsys-rep" || extension == ".qdrep" {
		return path, nil
	}
	link := filepath.Join(dir, "report.nsys-rep")
	if os.Link(path, link) != nil {
		err = os.Symlink(path, link)
	}
	return link, err
}

// preferExports marks a report as a duplicate if its export lies beside it, where `nsys stats` leaves one.
func preferExports(_ context.Context, all []*importkit.File) {
	exportByStem := map[string]*importkit.File{}
	for _, file := range all {
		if _, isExport := file.Source.(exportSource); isExport {
			exportByStem[withoutExtension(file.Path)] = file
		}
	}
	for _, file := range all {
		if _, isReport := file.Source.(reportSource); !isReport {
			continue
		}
		if export := exportByStem[withoutExtension(file.Path)]; export != nil {
			file.MarkDuplicateOf(export)
		}
	}
}

// withoutExtension returns a path without its extension and any compression suffix.
func withoutExtension(path string) string {
	path = textio.TrimCompressionSuffix(filepath.Clean(path))
	return strings.TrimSuffix(path, filepath.Ext(path))
}
