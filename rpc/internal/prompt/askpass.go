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

// socketVariable tells the program that ssh has started it to ask a question.
const socketVariable = "KERNELIGHT_ASKPASS"

type question struct {
	Text string `json:"text"`
	// Kind is ssh's hint: "none" for a notice, such as to touch a security key.
	Kind string `json:"kind"`
}

// Askpass returns the variables that make ssh, and its jump hosts' ssh, ask
// through this conversation by running the program. If the user gives no answer,
// abandon must end ssh, which waits until then: it would try an empty password.
func (c *Conversation) Askpass(program string, abandon func()) (variables []string, stop func(), err error) {
	folder, err := scratch.Temp("ask") // which only we may enter
	if err != nil {
		return nil, nil, err
	}
	path := filepath.Join(folder.Path, "ask")
	listener, err := net.Listen("unix", path)
	if err != nil {
		_ = folder.Remove()
		return nil, nil, err
	}
	stopped := make(chan struct{})
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			c.serve(conn, func() { abandon(); <-stopped })
		}
	}()
	return []string{"SSH_ASKPASS=" + program, "SSH_ASKPASS_REQUIRE=force", socketVariable + "=" + path}, func() {
		close(stopped)
		_ = listener.Close()
		_ = folder.Remove()
	}, nil
}

func (c *Conversation) serve(conn net.Conn, abandon func()) {
	defer conn.Close()
	var q question
	if json.NewDecoder(conn).Decode(&q) != nil {
		return
	}
	answer, err := "", error(nil)
	switch q.Kind {
	case "none":
		const touchTime = 30 * time.Second
		fmt.Fprintln(c.terminal.out, q.Text)
		time.AfterFunc(touchTime, c.pauseTimeout())
	case "confirm": // where ssh takes an empty answer for yes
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
	_ = json.NewEncoder(conn).Encode(answer) // ssh may have given up
}

// Relay does the work of the program that Askpass names, and reports false if
// this process was not started for that.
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
