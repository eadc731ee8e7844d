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

// maxHosts is the most hosts that a list may name.
const maxHosts = 4096

var errTooMany = fmt.Errorf("it names more than the limit of %d hosts", maxHosts)

// Host is one destination of ssh. An empty field is left to ssh's own configuration.
type Host struct{ User, Name, Port string }

// String returns the name and any port. It leaves out the user, which does not affect where a worker is.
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
			hosts = append(hosts, host)
			seen[host] = true
		}
	}
	return hosts, err
}

var (
	// safeName and safeUser match what a shell leaves alone. ssh hands both names to
	// a shell for ProxyJump and ProxyCommand, and only OpenSSH 9.6 began to check them.
	safeName = regexp.MustCompile(`^[\pL\pN_][\pL\pN_.:%+=/-]*$|^:[\w:.%]+$`)
	safeUser = regexp.MustCompile(`^[\pL\pN_][\pL\pN_.@\\%+=/#-]*$`)
	// withPassword matches user:password@. It is tried on the whole list, since a password may hold a comma.
	withPassword = regexp.MustCompile(`:[^@]*@`)
	// portOrIPv6 matches the colons at the end of an item that are not a password's.
	portOrIPv6 = regexp.MustCompile(
		`(?:\[?[[:xdigit:].]*:[[:xdigit:].]*:[[:xdigit:]:.]*(?:%\w+)?\]?(?::\d+)?|:\d+|:\d*\[[\d,-]+\])\s*[,\n]`,
	)
)

// parseHost reads one [user@]host[:port], and refuses a name that a shell could misread.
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
	if withPassword.MatchString(portOrIPv6.ReplaceAllString(list, ",")) {
		return nil, errors.New("leave the password out: others can read a command line, and ssh will ask for it")
	}
	for _, item := range splitItems(list) {
		more, err := expandItem(item, maxHosts-len(names))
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

// splitItems splits a list at line ends, and at the commas that are outside brackets.
func splitItems(list string) (items []string) {
	inRange := false
	start := 0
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

// rangeGroup matches ranges in brackets. Brackets that hold a colon belong to an IPv6 address.
var rangeGroup = regexp.MustCompile(`\[[^\[\]:]*\]`)

// ExpandItem expands the ranges in one text, such as http://n[41-44]:30000. The text is not a list, and so may hold
// commas of its own.
func ExpandItem(item string) ([]string, error) { return expandItem(item, maxHosts) }

// expandItem returns each name that an item stands for. It fails if there are more than maxNames.
func expandItem(item string, maxNames int) ([]string, error) {
	const (
		maxItemLength = 32 << 10 // Slurm writes a scattered job as one long group of ranges.
		maxNameLength = 512
	)
	if len(item) > maxItemLength || len(rangeGroup.ReplaceAllString(item, "....")) > maxNameLength {
		return nil, errors.New("it is too long for a host")
	}
	if strings.Count(item, "[") != strings.Count(item, "]") {
		return nil, errors.New("its brackets do not match")
	}
	names := []string{""}
	expandedTo := 0 // The names so far cover the item up to this offset.
	for _, group := range rangeGroup.FindAllStringIndex(item, -1) {
		numbers, err := expandRanges(item[group[0]+1 : group[1]-1])
		if err != nil {
			return nil, err
		}
		if len(names)*len(numbers) > maxNames {
			return nil, errTooMany
		}
		var longer []string
		for _, name := range names {
			for _, number := range numbers {
				longer = append(longer, name+item[expandedTo:group[0]]+number)
			}
		}
		names = longer
		expandedTo = group[1]
	}
	if len(names) > maxNames {
		return nil, errTooMany
	}
	for i := range names {
		names[i] += item[expandedTo:]
	}
	return names, nil
}

// expandRanges returns the numbers in the text between two brackets, such as "01-04,7", with their leading zeros.
func expandRanges(ranges string) (numbers []string, err error) {
	for oneRange := range strings.SplitSeq(ranges, ",") {
		from, to, isRange := strings.Cut(strings.TrimSpace(oneRange), "-")
		if !isRange {
			to = from
		}
		first, firstErr := strconv.ParseUint(from, 10, 32)
		last, lastErr := strconv.ParseUint(to, 10, 32)
		if firstErr != nil || lastErr != nil || first > last {
			return nil, fmt.Errorf("[%.20s] is not a rising range such as [41-44]", oneRange)
		}
		if uint64(len(numbers))+last-first >= maxHosts {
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
