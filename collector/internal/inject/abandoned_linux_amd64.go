package inject

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"syscall"
	"time"
)

// injectedName matches the random names that installLibrary gives, and not the name of a probe that `run` has built.
var injectedName = regexp.MustCompile(`^` + ProbePrefix + `[a-z2-7]{26}\.so$`)

// abandonedAge is far longer than an injection needs its file for.
const abandonedAge = 5 * time.Minute

// removeAbandoned removes the probes that this user's killed agents have left in a directory.
func removeAbandoned(root *os.Root, directory string) {
	entries, _ := fs.ReadDir(root.FS(), directory) // Writing there will say what is wrong.
	for _, entry := range entries {
		if !injectedName.MatchString(entry.Name()) {
			continue
		}
		name := path.Join(directory, entry.Name())
		info, err := root.Lstat(name)
		if err != nil {
			continue
		}
		isOurs := int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid()
		if isOurs && time.Since(info.ModTime()) > abandonedAge {
			_ = root.Remove(name) // The next injection tries again.
		}
	}
}
