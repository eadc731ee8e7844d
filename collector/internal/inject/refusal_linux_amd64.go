package inject

import (
	"debug/elf"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/cpu"
	"golang.org/x/sys/unix"
)

var (
	errExited  = errors.New("it has exited")
	errStopped = errors.New("it is stopped; continue it with `kill -CONT`")
)

// checkInjectable returns an error if something rules the process out, whatever our rights are.
func (p *Process) checkInjectable() error {
	status := readStatus(p.path("status"))
	switch {
	case status["State"] == "" || status["State"][0] == 'Z':
		return errExited
	case status["State"][0] == 'T':
		return errStopped
	case strings.Contains(status["x86_Thread_features"], "shstk"):
		return errors.New("it has a shadow stack, which forbids diverting a thread; launch it with `kernelight run`")
	case !cpu.X86.HasOSXSAVE:
		return errors.New("this processor lacks XSAVE, which --inject needs; launch it with `kernelight run`")
	}
	if program, err := elf.Open(p.path("exe")); err == nil {
		defer program.Close()
		if program.Machine != elf.EM_X86_64 || program.Class != elf.ELFCLASS64 {
			return fmt.Errorf("it is a program for %v, and --inject works only on amd64; "+
				"launch it with `kernelight run`", program.Machine)
		}
	}
	return p.checkNoOtherTracer()
}

// checkNoOtherTracer fails if a debugger traces any of the process's threads. It accepts a tracer with our own
// name, because another injection is over in a moment, and Load waits for it.
func (p *Process) checkNoOtherTracer() error {
	for _, tid := range p.threads() {
		readTracerPID := func() string { return readStatus(p.path("task", tid, "status"))["TracerPid"] }
		if err := checkTracer(readTracerPID); err != nil {
			return err
		}
	}
	return nil
}

// checkTracer fails if a program other than ours traces one thread. A tracer's name cannot be read if it has just
// exited, or if /proc is mounted with hidepid. The thread's TracerPid is read again to tell those two cases apart.
func checkTracer(readTracerPID func() string) error {
	tracer := readTracerPID()
	if tracer == "0" || tracer == "" {
		return nil
	}
	name := readStatus("/proc/" + tracer + "/status")["Name"]
	if name == readStatus("/proc/self/status")["Name"] || readTracerPID() != tracer {
		return nil
	}
	return fmt.Errorf("%q (pid %s) is already tracing it, "+
		"and a thread can have only one tracer; detach that first", name, tracer)
}

// credentials holds a process's ids and capabilities.
type credentials struct {
	users, groups, otherGroups []string // the first two are real, effective, saved and file ids
	capabilities, boundingSet  uint64
}

// parseCredentials reads a process's ids and capabilities from the fields of its status file.
func parseCredentials(status map[string]string) credentials {
	c := credentials{
		users:       strings.Fields(status["Uid"]),
		groups:      strings.Fields(status["Gid"]),
		otherGroups: strings.Fields(status["Groups"]),
	}
	c.capabilities, _ = strconv.ParseUint(status["CapEff"], 16, 64)
	c.boundingSet, _ = strconv.ParseUint(status["CapBnd"], 16, 64)
	return c
}

// maySearch reports whether a directory's permission bits let these credentials enter it.
func (c credentials) maySearch(directory unix.Stat_t) bool {
	bit := uint32(unix.S_IXOTH)
	if slices.Contains(c.users, fmt.Sprint(directory.Uid)) {
		bit = unix.S_IXUSR
	} else if slices.Contains(slices.Concat(c.groups, c.otherGroups), fmt.Sprint(directory.Gid)) {
		bit = unix.S_IXGRP
	}
	return directory.Mode&bit != 0 || c.capabilities&(1<<unix.CAP_DAC_OVERRIDE) != 0
}

// ptraceRights holds what the kernel weighs before it lets one process debug another. See ptrace(2).
type ptraceRights struct {
	ours, theirs credentials
	yama         string // the value of kernel.yama.ptrace_scope, or ""
	undumpable   bool
	underSeccomp bool
}

// explainError replaces a failure to reach the process by its real cause. The kernel gives EPERM for many different
// ones.
func (p *Process) explainError(err error) error {
	if obstacle := p.checkInjectable(); obstacle != nil {
		return obstacle
	}
	if !errors.Is(err, fs.ErrPermission) && !errors.Is(err, unix.ENOSYS) {
		return err
	}
	own := readStatus("/proc/self/status")
	yama, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope") // It is absent without Yama.
	r := ptraceRights{
		ours:         parseCredentials(own),
		theirs:       parseCredentials(readStatus(p.path("status"))),
		yama:         strings.TrimSpace(string(yama)),
		underSeccomp: own["Seccomp"] == "2",
	}
	var memory unix.Stat_t // That file belongs to root once a process is not dumpable.
	r.undumpable = unix.Stat(p.path("mem"), &memory) == nil && !slices.Contains(r.theirs.users, fmt.Sprint(memory.Uid))
	return r.denialError()
}

// denialError names the first rule of the kernel's that forbids the debugging, and the fix.
func (r ptraceRights) denialError() error {
	const ptraceCapability = 1 << unix.CAP_SYS_PTRACE
	anyDiffers := func(theirs, ours []string) bool {
		return len(ours) > 0 && slices.ContainsFunc(theirs, func(id string) bool { return id != ours[0] })
	}
	evenRootLacksIt := r.ours.boundingSet&ptraceCapability == 0
	fix := "pass --sudo"
	if evenRootLacksIt {
		fix = "this container lacks SYS_PTRACE, so attach from its host instead, " +
			"with the pid that it has there, --sudo and no --container (or start it with --cap-add SYS_PTRACE)"
	}
	switch {
	case r.yama == "3":
		return errors.New("kernel.yama.ptrace_scope is 3, which forbids all debugging until the host reboots; " +
			"launch it with `kernelight run`, or use --engine-url")
	case r.ours.capabilities&ptraceCapability != 0: // The capability overrides the rules below.
	case anyDiffers(r.theirs.users, r.ours.users):
		return fmt.Errorf("it belongs to uid %s, and we are uid %s; log in as that user, or: %s",
			r.theirs.users[1], r.ours.users[0], fix)
	case anyDiffers(r.theirs.groups, r.ours.groups):
		return fmt.Errorf("it runs in group %s, and we in %s; %s", r.theirs.groups[1], r.ours.groups[0], fix)
	case r.undumpable:
		return errors.New("it is marked as not dumpable, as after a change of user, " +
			"so its own user may not debug it; " + fix)
	case r.theirs.capabilities&^r.ours.capabilities != 0:
		return errors.New("it has capabilities that we lack; " + fix)
	case r.yama == "1" || r.yama == "2":
		return fmt.Errorf("kernel.yama.ptrace_scope is %s, so debugging it takes CAP_SYS_PTRACE; %s", r.yama, fix)
	case r.underSeccomp && evenRootLacksIt:
		return errors.New("a seccomp filter or security profile forbids ptrace; " + fix)
	}
	return errors.New("a security policy, such as SELinux, AppArmor or seccomp, forbids debugging it; " +
		"the audit log should say which")
}
