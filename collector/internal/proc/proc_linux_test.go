package proc

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"testing"

	"github.com/kernelight/kernelight/fixtures/testenv"
)

func TestAChildIsDescribedUntilItExits(t *testing.T) {
	command := exec.Command("cat", "-")
	command.Args[0] = "a title) with (brackets"
	command.Env = []string{"FIRST=1", "LAST=a=b"}
	input, err := command.StdinPipe()
	testenv.Must(t, err)
	output, err := command.StdoutPipe()
	testenv.Must(t, err)
	testenv.Must(t, command.Start())
	// Once it has echoed a byte, the kernel has finished setting up its arguments.
	_, err = input.Write([]byte("x"))
	testenv.Must(t, err)
	_, err = output.Read(make([]byte, 1))
	testenv.Must(t, err)

	pid := command.Process.Pid
	if got := CommandLine(pid); !slices.Equal(got, command.Args) {
		t.Errorf("got the arguments %q, want %q", got, command.Args)
	}
	if got := Getenv(pid, "LAST"); got != "a=b" {
		t.Errorf("got LAST=%q, want a=b", got)
	}
	if got := Lineage(pid); len(got) < 2 || got[1] != os.Getpid() {
		t.Errorf("got the lineage %v, want %d second", got, os.Getpid())
	}
	testenv.Must(t, input.Close())
	testenv.Must(t, command.Wait())
	if IsAlive(pid) {
		t.Error("it is alive after it has exited")
	}
}

func TestListeningAddressesFollowTheOrderOfDescriptors(t *testing.T) {
	var want []string
	for range 3 {
		listener, err := net.Listen("tcp4", "127.0.0.1:0")
		testenv.Must(t, err)
		defer listener.Close()
		want = append(want, listener.Addr().String())
	}
	if got := ListeningAddresses(os.Getpid()); fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestUnixSocketsSurviveANameWithALineBreak(t *testing.T) {
	prefix := fmt.Sprintf("@kernelight.test.%d.", os.Getpid())
	for _, name := range []string{fmt.Sprintf("@kernelight.odd\n%d", os.Getpid()), prefix + "a"} {
		listener, err := net.Listen("unix", name)
		testenv.Must(t, err)
		defer listener.Close()
	}
	if got, want := UnixSockets(OwnNetwork, prefix), []string{prefix + "a"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
