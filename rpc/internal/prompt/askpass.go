package prompt

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/kernelight/kernelight/internal/scratch"
)

// socketVariable holds the path of the socket to ask on. It also tells the program that ssh started it to ask a
// question.
const socketVariable = "KERNELIGHT_ASKPASS"

// question is what Relay sends over the socket.
type question struct {
	Text string `json:"text"`
	// Kind is ssh's hint: "confirm" for yes or no, or "none" for a notice, such as to touch a security key.
	Kind string `json:"kind"`
}

// Askpass returns the environment variables that make ssh, and its jump hosts' ssh, ask their questions through this
// conversation by running the program. If the user gives no answer, abandon is called and must end ssh. Until then ssh
// is kept waiting, because it would otherwise try an empty password.
func (c *Conversation) Askpass(program string, abandon func()) (variables []string, stop func(), err error) {
	directory, err := scratch.Temp("ask") // Only this user may enter it.
	if err != nil {
		return nil, nil, err
	}
	path := filepath.Join(directory.Path, "ask")
	listener, err := net.Listen("unix", path)
	if err != nil {
		_ = directory.Remove()
		return nil, nil, err
	}
	stopped := make(chan struct{})
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			c.serve(conn, func() {
				abandon()
				<-stopped
			})
		}
	}()
	variables = []string{"SSH_ASKPASS=" + program, "SSH_ASKPASS_REQUIRE=force", socketVariable + "=" + path}
	return variables, func() {
		close(stopped)
		_ = listener.Close()
		_ = directory.Remove()
	}, nil
}

// serve answers one question from a connection of Relay's.
func (c *Conversation) serve(conn net.Conn, abandon func()) {
	defer conn.Close()
	var q question
	if json.NewDecoder(conn).Decode(&q) != nil {
		return
	}
	var answer string
	var err error
	switch q.Kind {
	case "none":
		const touchTime = 30 * time.Second // The timeout is paused this long for the user to act.
		if !c.terminal.isReleased.Load() {
			fmt.Fprintln(c.terminal.out, q.Text)
		}
		time.AfterFunc(touchTime, c.pauseTimeout())
	case "confirm": // Here ssh would take an empty answer for yes.
		answer, err = c.Ask(strings.TrimSpace(q.Text) + " (yes/no) ")
		if answer == "" {
			answer = "no"
		}
	default:
		answer, err = c.Ask(q.Text)
	}
	if err != nil {
		abandon()
		return
	}
	_ = json.NewEncoder(conn).Encode(answer) // ssh may have given up by now.
}

// Relay is the work of the program that ssh runs to ask a question. It passes the question to the conversation, and
// prints the answer. It reports false if this process was not started for that.
func Relay(arguments []string) (handled bool, err error) {
	path := os.Getenv(socketVariable)
	if path == "" || len(arguments) != 1 {
		return false, nil
	}
	conn, err := net.Dial("unix", path)
	if err != nil {
		return true, err
	}
	defer conn.Close()
	var answer string
	err = json.NewEncoder(conn).Encode(question{arguments[0], os.Getenv("SSH_ASKPASS_PROMPT")})
	if err == nil {
		err = json.NewDecoder(conn).Decode(&answer)
	}
	if err == nil {
		_, err = fmt.Println(answer)
	}
	return true, err
}
