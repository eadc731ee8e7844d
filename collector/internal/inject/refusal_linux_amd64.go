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

// obstacle finds what rules a process out, whatever our rights.
func (p *Process) obstacle() error {
	own := statusOf(p.path("status"))
	switch {
	case own["State"] == "" || own["State"][0] == 'Z':
		return errExited
	case own["State"][0] == 'T':
		return errStopped
	case strings.Contains(own["x86_Thread_features"], "shstk"):
		return errors.New("it has a shadow stack, which forbids diverting a thread; launch it with `kernelight run`")
	case !cpu.X86.HasOSXSAVE:
		return errors.New("this processor lacks XSAVE, which --inject needs; launch it with `kernelight run`")
	}
	if program, err := elf.Open(p.path("exe")); err == nil {
		defer program.Close()
		if program.Machine != elf.EM_X86_64 || program.Class != elf.ELFCLASS64 {
			return fmt.Errorf(
				"it is a program for %v, and --inject works only on amd64; launch it with `kernelight run`",
				program.Machine,
			)
		}
	}
	for _, tid := range p.threads() {
		if tracer := statusOf(p.path("task", tid, "status"))["TracerPid"]; tracer != "0" && tracer != "" {
			// Another injection is over in a moment, and Load waits its turn.
			if name := statusOf("/proc/" + tracer + "/status")["Name"]; name != statusOf("/proc/self/status")["Name"] {
				return fmt.Errorf(
					"%q (pid %s) is already tracing it, and a thread can have only one tracer; detach that first",
					name,
					tracer,
				)
			}
		}
	}
	return nil
}

type credentials struct {
	users, groups, otherGroups []string // the first two are real, effective, saved and file ids
	capabilities, obtainable   uint64
}

func credentialsIn(status map[string]string) credentials {
	c := credentials{
		users:       strings.Fields(status["Uid"]),
		groups:      strings.Fields(status["Gid"]),
		otherGroups: strings.Fields(status["Groups"]),
	}
	c.capabilities, _ = strconv.ParseUint(status["CapEff"], 16, 64)
	c.obtainable, _ = strconv.ParseUint(status["CapBnd"], 16, 64)
	return c
}

func (c credentials) maySearch(folder unix.Stat_t) bool {
	bit := uint32(unix.S_IXOTH)
	if slices.Contains(c.users, fmt.Sprint(folder.Uid)) {
		bit = unix.S_IXUSR
	} else if slices.Contains(slices.Concat(c.groups, c.otherGroups), fmt.Sprint(folder.Gid)) {
		bit = unix.S_IXGRP
	}
	return folder.Mode&bit != 0 || c.capabilities&(1<<unix.CAP_DAC_OVERRIDE) != 0
}

// rights are what the kernel weighs before it lets one process debug another. See ptrace(2).
type rights struct {
	ours, theirs credentials
	yama         string
	undumpable   bool
	filtered     bool // we run under seccomp
}

// explain turns the kernel's one error into its real cause.
func (p *Process) explain(err error) error {
	if obstacle := p.obstacle(); obstacle != nil {
		return obstacle
	}
	if !errors.Is(err, fs.ErrPermission) && !errors.Is(err, unix.ENOSYS) {
		return err
	}
	own := statusOf("/proc/self/status")
	yama, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope") // absent without Yama
	r := rights{
		ours:     credentialsIn(own),
		theirs:   credentialsIn(statusOf(p.path("status"))),
		yama:     strings.TrimSpace(string(yama)),
		filtered: own["Seccomp"] == "2",
	}
	var memory unix.Stat_t // which belongs to root once a process is not dumpable
	r.undumpable = unix.Stat(p.path("mem"), &memory) == nil && !slices.Contains(r.theirs.users, fmt.Sprint(memory.Uid))
	return r.refusal()
}

func (r rights) refusal() error {
	const debug = 1 << unix.CAP_SYS_PTRACE
	differs := func(theirs, ours []string) bool {
		return len(ours) > 0 && slices.ContainsFunc(theirs, func(id string) bool { return id != ours[0] })
	}
	fix := "pass --sudo"
	if r.ours.obtainable&debug == 0 { // not even root has it here
		fix = "this container lacks SYS_PTRACE, so attach from its host instead, with the pid that it has there, --sudo and no --container " +
			"(or start it with --cap-add SYS_PTRACE)"
	}
	switch privileged := r.ours.capabilities&debug != 0; {
	case r.yama == "3":
		return errors.New(
			"kernel.yama.ptrace_scope is 3, which forbids all debugging until the host reboots; launch it with `kernelight run`, or use --engine-url",
		)
	case privileged:
	case differs(r.theirs.users, r.ours.users):
		return fmt.Errorf(
			"it belongs to uid %s, and we are uid %s; log in as that user, or: %s",
			r.theirs.users[1],
			r.ours.users[0],
			fix,
		)
	case differs(r.theirs.groups, r.ours.groups):
		return fmt.Errorf("it runs in group %s, and we in %s; %s", r.theirs.groups[1], r.ours.groups[0], fix)
	case r.undumpable:
		return errors.New(
			"it is marked as not dumpable, as after a change of user, so its own user may not debug it; " + fix,
		)
	case r.theirs.capabilities&^r.ours.capabilities != 0:
		return errors.New("it has capabilities that we lack; " + fix)
	case r.yama == "1" || r.yama == "2":
		return fmt.Errorf("kernel.yama.ptrace_scope is %s, so debugging it takes CAP_SYS_PTRACE; %s", r.yama, fix)
	case r.filtered && r.ours.obtainable&debug == 0:
		return errors.New("a seccomp filter or security profile forbids ptrace; " + fix)
	}
	return errors.New(
		"a security policy, such as SELinux, AppArmor or seccomp, forbids debugging it; the audit log should say which",
	)
}
