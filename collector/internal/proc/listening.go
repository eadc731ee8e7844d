package proc

import (
	"fmt"
	"net/netip"

	"github.com/prometheus/procfs"
)

// ListeningAddresses returns the addresses at which a process accepts TCP connections, in the order of its
// file descriptors. A socket that listens on every address is given as loopback.
func ListeningAddresses(pid int) (addresses []netip.AddrPort) {
	const stateListen = 0x0A
	// The tables under /proc/PID/net are those of the process's own network namespace.
	network, err := procfs.NewFS(Path(pid, ""))
	if err != nil {
		return nil
	}
	// procfs recommends netlink instead, but only root could use that in a container's namespace.
	ipv4, _ := network.NetTCP()  //nolint:staticcheck // See above.
	ipv6, _ := network.NetTCP6() //nolint:staticcheck // See above. A kernel without IPv6 has no such table.
	listeners := map[string]netip.AddrPort{}
	for _, socket := range append(ipv4, ipv6...) {
		if address, ok := netip.AddrFromSlice(socket.LocalAddr); ok && socket.St == stateListen {
			target := fmt.Sprintf("socket:[%d]", socket.Inode)
			listeners[target] = netip.AddrPortFrom(loopbackIfUnspecified(address.Unmap()), uint16(socket.LocalPort))
		}
	}
	targets, _ := read(pid, procfs.Proc.FileDescriptorTargets)
	for _, target := range targets {
		if address, listens := listeners[target]; listens {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

// loopbackIfUnspecified replaces 0.0.0.0 and :: by the loopback address of the same family.
func loopbackIfUnspecified(address netip.Addr) netip.Addr {
	switch address {
	case netip.IPv4Unspecified():
		return netip.AddrFrom4([4]byte{127, 0, 0, 1})
	case netip.IPv6Unspecified():
		return netip.IPv6Loopback()
	}
	return address
}
