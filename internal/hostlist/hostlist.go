// Package hostlist reads lists of hosts as Slurm and pdsh write them: n[01-04,7],gpu9.
package hostlist

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
)

// Limit is the most hosts that a list may name.
const Limit = 4096

var errTooMany = fmt.Errorf("it names more than the limit of %d hosts", Limit)

// Host is one destination of ssh. An empty field is left to ssh's own configuration.
type Host struct{ User, Name, Port string }

// String leaves out the user, which is no part of where a worker is.
func (h Host) String() string {
	if h.Port == "" {
		return h.Name
	}
	return net.JoinHostPort(h.Name, h.Port)
}

// Parse reads lists of [user@]host[:port], and drops repeats. Its errors
// never quote a password.
func Parse(lists ...string) (hosts []Host, err error) {
	items, err := Expand(strings.Join(lists, ","))
	seen := map[Host]bool{}
	for _, item := range items {
		host, err := parseHost(item)
		if err != nil {
			return nil, err
		}
		if !seen[host] {
			hosts, seen[host] = append(hosts, host), true
		}
	}
	return hosts, err
}

// ssh hands both names to a shell for ProxyJump and ProxyCommand, and only
// OpenSSH 9.6 began to check them.
var (
	safeName = regexp.MustCompile(`^[\pL\pN_][\pL\pN_.:%+=/-]*$|^:[\w:.%]+$`)
	safeUser = regexp.MustCompile(`^[\pL\pN_][\pL\pN_.@\\%+=/#-]*$`)
	// Looked for in the whole list, since a password may hold a comma or a bracket.
	withPassword = regexp.MustCompile(`:[^@]*@`)
	// A port, or an IPv6 address, at the end of an item.
	innocentColons = regexp.MustCompile(
		`(?:\[?[[:xdigit:].]*:[[:xdigit:].]*:[[:xdigit:]:.]*(?:%\w+)?\]?(?::\d+)?|:\d+|:\d*\[[\d,-]+\])\s*[,\n]`,
	)
)

func parseHost(item string) (h Host, err error) {
	h.Name = item
	if at := strings.LastIndex(item, "@"); at >= 0 {
		h.User, h.Name = item[:at], item[at+1:]
		if !safeUser.MatchString(h.User) {
			return h, fmt.Errorf("%q is not a user name", h.User)
		}
	}
	bare := strings.TrimSuffix(strings.TrimPrefix(h.Name, "["), "]")
	if _, err := netip.ParseAddr(bare); err == nil {
		h.Name = bare
	} else if name, port, err := net.SplitHostPort(h.Name); err == nil {
		if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 {
			return h, errors.New("what follows a host's colon is not a port from 1 to 65535")
		}
		h.Name, h.Port = name, port
	}
	if !safeName.MatchString(h.Name) {
		return h, fmt.Errorf("%q is not a host name", h.Name)
	}
	return h, nil
}

// Expand splits a list at commas and line ends, and spells out its ranges.
func Expand(list string) (names []string, err error) {
	list = strings.NewReplacer("ssh://", "", "\ufeff", "").Replace(list)
	if withPassword.MatchString(innocentColons.ReplaceAllString(list, ",")) {
		return nil, errors.New("leave the password out: others can read a command line, and ssh will ask for it")
	}
	for _, item := range split(list) {
		more, err := expandItem(item, Limit-len(names))
		if err != nil {
			return nil, fmt.Errorf("%.100q: %w", item, err)
		}
		names = append(names, more...)
	}
	if len(names) == 0 {
		return nil, errors.New("it names no host")
	}
	return names, nil
}

func split(list string) (items []string) {
	inRange, start := false, 0
	for i, c := range list + "\n" {
		switch {
		case c == '[' || c == ']':
			inRange = c == '['
		case c == '\n' || c == ',' && !inRange:
			if item := strings.TrimSpace(list[start:i]); item != "" {
				items = append(items, item)
			}
			start = i + 1
		}
	}
	return items
}

// Brackets that hold a colon are an IPv6 address's.
var rangeGroup = regexp.MustCompile(`\[[^\[\]:]*\]`)

// ExpandItem expands the ranges in a text that is not a list, and so may hold commas of its own.
func ExpandItem(item string) ([]string, error) { return expandItem(item, Limit) }

func expandItem(item string, room int) ([]string, error) {
	const longest = 32 << 10 // Slurm writes a scattered job as one long group
	if len(item) > longest || len(rangeGroup.ReplaceAllString(item, "....")) > 512 {
		return nil, errors.New("it is too long for a host")
	}
	if strings.Count(item, "[") != strings.Count(item, "]") {
		return nil, errors.New("its brackets do not match")
	}
	names, done := []string{""}, 0
	for _, group := range rangeGroup.FindAllStringIndex(item, -1) {
		numbers, err := expandRanges(item[group[0]+1 : group[1]-1])
		if err != nil {
			return nil, err
		}
		if len(names)*len(numbers) > room {
			return nil, errTooMany
		}
		var longer []string
		for _, name := range names {
			for _, number := range numbers {
				longer = append(longer, name+item[done:group[0]]+number)
			}
		}
		names, done = longer, group[1]
	}
	if len(names) > room {
		return nil, errTooMany
	}
	for i := range names {
		names[i] += item[done:]
	}
	return names, nil
}

func expandRanges(ranges string) (numbers []string, err error) {
	for part := range strings.SplitSeq(ranges, ",") {
		from, to, isRange := strings.Cut(strings.TrimSpace(part), "-")
		if !isRange {
			to = from
		}
		first, firstErr := strconv.ParseUint(from, 10, 32)
		last, lastErr := strconv.ParseUint(to, 10, 32)
		if firstErr != nil || lastErr != nil || first > last {
			return nil, fmt.Errorf("[%.20s] is not a rising range such as [41-44]", part)
		}
		if uint64(len(numbers))+last-first >= Limit {
			return nil, errTooMany
		}
		for n := first; n <= last; n++ {
			numbers = append(numbers, fmt.Sprintf("%0*d", min(len(from), 10), n))
		}
	}
	return numbers, nil
}

// Names expands a list of hosts into the names that workers carry, which have a port but no user.
func Names(list string) ([]string, error) {
	hosts, err := Parse(list)
	var names []string
	for _, host := range hosts {
		names = append(names, host.String())
	}
	return names, err
}
