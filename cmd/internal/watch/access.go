package watch

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"

	"github.com/prometheus/procfs"
)

// checkMaySave returns an error unless the request is known to come from a program of watch's own user, or of root.
func checkMaySave(request *http.Request) error {
	// A browser runs as the user but sends what any page asks it to. Comparing the origin with the host would not
	// do, since a page can point its own host name at this machine.
	if request.Header.Get("Origin") != "" || request.Header.Get("Sec-Fetch-Site") != "" {
		return errors.New("a web page may not ask watch to save; use curl")
	}
	owner := os.Geteuid()
	peer, _ := netip.ParseAddrPort(request.RemoteAddr) // An invalid one matches no socket.
	local := request.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr).AddrPort()
	uid, found := socketOwner(peer, local)
	if !found {
		return fmt.Errorf("cannot tell which user sent this request; send it from the Linux machine or container that "+
			"runs watch, or run `kill -USR1 %d` there", os.Getpid())
	}
	if uid != owner && uid != 0 {
		return fmt.Errorf("only the user who runs watch (uid %d) or root may ask it to save, and this request came "+
			"from uid %d; send it as one of them", owner, uid)
	}
	return nil
}

// socketOwner returns the user who owns the TCP socket from one endpoint to the other, in this network namespace.
func socketOwner(from, to netip.AddrPort) (uid int, found bool) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return 0, false
	}
	const attempts = 3 // The kernel's listing can skip a socket while others open and close.
	for range attempts {
		// Either table may be missing. The netlink module that procfs suggests instead would add only speed.
		overIPv4, _ := proc.NetTCP()  //nolint:staticcheck // See above.
		overIPv6, _ := proc.NetTCP6() //nolint:staticcheck // See above.
		for _, socket := range slices.Concat(overIPv4, overIPv6) {
			isOpen := socket.Inode != 0 // A socket that its process has closed is listed as root's.
			if isOpen && isEndpoint(from, socket.LocalAddr, socket.LocalPort) &&
				isEndpoint(to, socket.RemAddr, socket.RemPort) {
				return int(socket.UID), true
			}
		}
	}
	return 0, false
}

// isEndpoint reports whether an address and a port from the kernel's socket table are the given endpoint.
func isEndpoint(end netip.AddrPort, ip net.IP, port uint64) bool {
	return uint64(end.Port()) == port && ip.Equal(end.Addr().AsSlice())
}
