// Package probe builds the C library that records CUDA processes, from source that the binary carries.
// src/probe.h explains that source. This package exists for rpc and cmd, and is not a stable API.
package probe

import (
	"cmp"
	"context"
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/kernelight/kernelight/internal/scratch"
)

//go:embed src
var embedded embed.FS

// compilerFlags includes nodelete, which keeps the code mapped for the probe's thread, whoever closes the library.
var compilerFlags = []string{
	"-std=gnu11", "-O2", "-fPIC", "-shared", "-fvisibility=hidden", "-pthread", "-Wl,-z,nodelete",
}

// translationUnits returns the paths of the embedded C files, without the headers.
func translationUnits() []string {
	paths, _ := fs.Glob(embedded, "src/*.c") // The pattern is valid.
	return paths
}

// fileName returns the library's name, which holds a hash of the source and the flags, so that an old build
// is never taken for this one.
func fileName(architecture string) string {
	hash := sha256.New()
	paths, _ := fs.Glob(embedded, "src/*") // The pattern is valid.
	for _, path := range paths {
		content, _ := embedded.ReadFile(path)
		fmt.Fprint(hash, path, len(content), string(content))
	}
	fmt.Fprint(hash, compilerFlags)
	return fmt.Sprintf("libkernelight-probe-%s-%.6x.so", architecture, hash.Sum(nil))
}

// Library returns the absolute path of the probe in a directory, having compiled it with $CC or cc if it was not
// there. If the directory is "", it looks beside this binary, and then uses the user's cache.
func Library(ctx context.Context, directory string) (string, error) {
	if runtime.GOOS != "linux" {
		return "", errors.New("the probe runs only on Linux")
	}
	name := fileName(runtime.GOARCH)
	if directory == "" {
		self, _ := os.Executable()
		if beside := filepath.Join(filepath.Dir(self), name); self != "" && isNonEmptyFile(beside) {
			return beside, nil
		}
		cache, err := os.UserCacheDir()
		if err != nil {
			return "", fmt.Errorf("there is no cache directory for the probe (%w); name one with --probe-dir", err)
		}
		directory = filepath.Join(cache, "kernelight")
	}
	path, err := filepath.Abs(filepath.Join(directory, name))
	if err == nil && !isNonEmptyFile(path) {
		err = compile(ctx, path)
	}
	return path, err
}

// ForAMD64 returns the content of a probe for Linux on amd64: a release's, or one that Library builds.
func ForAMD64(ctx context.Context) ([]byte, error) {
	self, _ := os.Executable()
	if path := filepath.Join(filepath.Dir(self), "linux_amd64", fileName("amd64")); isNonEmptyFile(path) {
		return os.ReadFile(path)
	}
	if runtime.GOARCH != "amd64" {
		return nil, errors.New("no probe for amd64 can be built here")
	}
	path, err := Library(ctx, "")
	if err != nil {
		return nil, err
	}
	return os.ReadFile(path)
}

// isNonEmptyFile reports whether there is a file at the path, and it has any content.
func isNonEmptyFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Size() > 0
}

// compile builds the library in a scratch directory and renames it to path, because many ranks may launch at once.
func compile(ctx context.Context, path string) error {
	directory := filepath.Dir(path)
	err := os.MkdirAll(directory, 0o755)
	var build *scratch.Dir
	if err == nil {
		build, err = scratch.Beside(path, 0o700)
	}
	if err == nil {
		defer func() { _ = build.Remove() }() // A later build removes what stays.
		err = os.CopyFS(build.Path, embedded)
	}
	if err != nil {
		return fmt.Errorf("cannot build the probe (%w); name a writable directory with --probe-dir", err)
	}

	compiler := strings.Fields(cmp.Or(strings.TrimSpace(os.Getenv("CC")), "cc"))
	arguments := slices.Concat(compiler[1:], compilerFlags, translationUnits(), []string{"-o", "probe.so", "-ldl"})
	command := exec.CommandContext(ctx, compiler[0], arguments...)
	command.Dir = build.Path
	command.Env = append(command.Environ(), "TMPDIR=.") // A compiler that is killed leaves its own files.
	command.WaitDelay = 200 * time.Millisecond          // Its subprocesses keep its output open after it is killed.
	output, err := command.CombinedOutput()
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, exec.ErrNotFound), errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf(
			"the probe is compiled on first use, and there is no C compiler %q; install gcc, or build it "+
				"on a similar machine with `kernelight run --print-env --probe-dir DIR` and put it beside this binary",
			compiler[0],
		)
	case err != nil && !errors.Is(err, exec.ErrWaitDelay):
		oneLine := strings.Join(strings.Fields(string(output)), " ")
		return fmt.Errorf("cannot compile the probe with %s: %w: %.500s", compiler[0], err, oneLine)
	}
	return os.Rename(filepath.Join(build.Path, "probe.so"), path)
}
