// Package launcher finds the process that an engine was launched as. The engine's workers overwrite their own
// arguments with a title, so only that process still has the engine's flags. The package also keeps the state
// that all captures of one engine share.
package launcher

import (
	"debug/buildinfo"
	"net/netip"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/kernelight/kernelight/collector/internal/proc"
	"github.com/kernelight/kernelight/internal/engines"
)

// Launcher is an engine's top process, with its command line. The zero value means that none was found.
type Launcher struct {
	PID int
	engines.Command
}

// Found reports whether l stands for a process.
func (l Launcher) Found() bool { return l.Engine != "" }

// At returns the process as a launcher if it is a vLLM or SGLang server, and otherwise the zero value.
func At(pid int) Launcher {
	arguments := proc.CommandLine(pid)
	if engine := engines.Identify(arguments); engine != "" {
		return Launcher{pid, engines.Command{Engine: engine, Arguments: arguments}}
	}
	return Launcher{}
}

// Of returns the nearest vLLM or SGLang server among a process and its ancestors.
func Of(pid int) Launcher {
	for _, ancestor := range proc.Lineage(pid) {
		if l := At(ancestor); l.Found() {
			return l
		}
	}
	return Launcher{}
}

// ServerAt is like At, but also accepts the other servers whose metrics can be read: llama.cpp and the
// integrated engine.
func ServerAt(pid int) Launcher {
	arguments := proc.CommandLine(pid)
	switch {
	case len(arguments) == 0:
		return Launcher{}
	case filepath.Base(arguments[0]) == "llama-server":
		return Launcher{pid, engines.Command{Engine: engines.LlamaCPP, Arguments: arguments}}
	case isIntegratedServer(pid, arguments):
		return Launcher{pid, engines.Command{Engine: engines.Integrated, Arguments: arguments}}
	}
	return At(pid)
}

// isIntegratedServer reports whether a process is `kernelight serve`, and not one of its follower ranks.
// It recognizes a renamed binary by its build information.
func isIntegratedServer(pid int, arguments []string) bool {
	if len(arguments) < 2 || arguments[1] != "serve" || slices.Contains(arguments, "--follower-rank") {
		return false
	}
	if filepath.Base(arguments[0]) == engines.Integrated {
		return true
	}
	info, err := buildinfo.ReadFile(proc.Path(pid, "exe"))
	return err == nil && strings.HasSuffix(info.Path, "/cmd/"+engines.Integrated)
}

// ServerOf returns the server, of any engine that ServerAt accepts, to which a process belongs. A forked worker
// keeps its parent's arguments, so it takes the outermost of an unbroken line of such processes.
func ServerOf(pid int) (outermost Launcher) {
	for _, ancestor := range proc.Lineage(pid) {
		if l := ServerAt(ancestor); l.Found() {
			outermost = l
		} else if outermost.Found() {
			break
		}
	}
	return outermost
}

// TitleOf returns a process's worker title, or the zero value if it has none.
func TitleOf(pid int) engines.Title {
	return engines.ParseTitle(proc.CommandLine(pid), func() bool { return Of(pid).Engine == engines.VLLM })
}

// Getenv returns the value that a variable had when the engine was launched.
func (l Launcher) Getenv(name string) string { return proc.Getenv(l.PID, name) }

// IsAncestorOf reports whether a process is the launcher or descends from it.
func (l Launcher) IsAncestorOf(pid int) bool {
	return l.Found() && slices.Contains(proc.Lineage(pid), l.PID)
}

// HasHTTPPort reports whether an address has the port that the command line gives for HTTP.
func (l Launcher) HasHTTPPort(address netip.AddrPort) bool {
	return strconv.Itoa(int(address.Port())) == l.Port()
}

// RelaunchAdvice says how to relaunch the engine so that it serves /start_profile. It returns "" if it already does.
func (l Launcher) RelaunchAdvice() string {
	switch {
	case l.Engine == engines.VLLM && l.ProfileDirectory(l.Getenv) == "":
		return "relaunch vLLM with " + engines.VLLMProfilerFlags
	case l.Engine == engines.SGLang && !l.MayHaveAdminKey() &&
		slices.ContainsFunc(proc.SitePackages(l.PID), engines.SGLangRequiresAdminKey):
		return "relaunch SGLang with " + engines.SGLangProfilerFlags
	}
	return ""
}
