package mesh

import (
	"errors"
	"net"
	"os"
)

// Sockets returns, for each rank, its end of a link to every other, in rank order.
func Sockets(size int) ([][]*os.File, error) {
	ends := make([][]*os.File, size)
	for a := range size {
		for b := a + 1; b < size; b++ {
			first, second, err := socketPair()
			if err != nil {
				return nil, err
			}
			ends[a] = append(ends[a], first)
			ends[b] = append(ends[b], second)
		}
	}
	return ends, nil
}

// Join makes a rank's mesh from its sockets, and closes the files.
func Join(rank int, sockets []*os.File) (*Mesh, error) {
	links := make([]net.Conn, len(sockets)+1)
	for i, socket := range sockets {
		link, err := net.FileConn(socket)
		if err := errors.Join(err, socket.Close()); err != nil {
			return nil, err
		}
		peer := i
		if peer >= rank { // A rank has no socket to itself.
			peer++
		}
		links[peer] = link
	}
	return New(rank, links), nil
}
