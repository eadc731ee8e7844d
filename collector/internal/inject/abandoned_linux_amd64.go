package inject

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"syscall"
	"time"
)

// placedName matches the random names that place gives, and not that of a probe which `run` has built.
var placedName = regexp.MustCompile(`^` + ProbePrefix + `[a-z2-7]{26}\.so$`)

// abandonedAge is far longer than an injection needs its file for.
const abandonedAge = 5 * time.Minute

// removeAbandoned removes the probes that this user's killed agents left in a folder.
func removeAbandoned(root *os.Root, folder string) {
	entries, _ := fs.ReadDir(root.FS(), folder) // Writing there will say what is wrong.
	for _, entry := range entries {
		if !placedName.MatchString(entry.Name()) {
			continue
		}
		name := path.Join(folder, entry.Name())
		info, err := root.Lstat(name)
		if err == nil && int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid() &&
			time.Since(info.ModTime()) > abandonedAge {
			_ = root.Remove(name) // The next injection tries again.
		}
	}
}
