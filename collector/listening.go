package collector

import (
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
)

// listeningAddresses returns where a process accepts TCP connections, in the
// order of its descriptors. A socket on every address is given as loopback.
func listeningAddresses(pid int) (addresses []netip.AddrPort) {
	folder := fmt.Sprintf("/proc/%d/fd/", pid)
	entries, _ := os.ReadDir(folder) // it may have gone, or be another user's
	descriptors := map[string]int{}  // by inode
	for _, entry := range entries {
		if target, _ := os.Readlink(folder + entry.Name()); strings.HasPrefix(target, "socket:[") {
			descriptors[strings.Trim(target, "socket:[]")], _ = strconv.Atoi(entry.Name())
		}
	}
	const local, state, inode, listens = 1, 3, 9, "0A"
	found := map[int]netip.AddrPort{}
	for line := range strings.Lines(string(procFile(pid, "net/tcp")) + string(procFile(pid, "net/tcp6"))) {
		if fields := strings.Fields(line); len(fields) > inode && fields[state] == listens {
			if descriptor, isTheirs := descriptors[fields[inode]]; isTheirs {
				found[descriptor] = parseSocketAddress(fields[local])
			}
		}
	}
	for _, descriptor := range slices.SortedFunc(maps.Keys(found), cmp.Compare) {
		addresses = append(addresses, found[descriptor])
	}
	return addresses
}

// parseSocketAddress reads one such as 0100007F:1F40, whose 32-bit words are in the processor's order.
func parseSocketAddress(text string) netip.AddrPort {
	host, portText, _ := strings.Cut(text, ":")
	raw, _ := hex.DecodeString(host)
	for word := range slices.Chunk(raw[:len(raw)/4*4], 4) {
		binary.NativeEndian.PutUint32(word, binary.BigEndian.Uint32(word))
	}
	address, _ := netip.AddrFromSlice(raw)
	address = address.Unmap()
	switch address {
	case netip.IPv4Unspecified():
		address = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	case netip.IPv6Unspecified():
		address = netip.IPv6Loopback()
	}
	port, _ := strconv.ParseUint(portText, 16, 16)
	return netip.AddrPortFrom(address, uint16(port))
}
