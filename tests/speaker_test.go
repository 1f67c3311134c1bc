package tests

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/memcas/memcas/internal/testbed"
)

// A speaker runs the same few operations in any of the three protocols. It
// returns errors, so that any goroutine can have one.
type speaker struct {
	net.Conn
	r       *bufio.Reader
	dialect string
}

var speakerDialects = []string{"text", "meta", "binary"}

type speakerOp struct {
	verb       string // get, set, add, append, cas, delete, or incr by 1
	key, value string
	token      uint64
	ttl        int
}

type speakerResult struct {
	ok    bool
	value string // of a get or incr
	token uint64 // zero if the protocol does not say
}

func speakerDial(addr, dialect string) (*speaker, error) {
	c, err := net.DialTimeout("tcp", addr, testbed.Patience)
	return &speaker{c, bufio.NewReader(c), dialect}, err
}

func (s *speaker) do(op speakerOp) (res speakerResult, err error) {
	if err := s.SetDeadline(time.Now().Add(testbed.Patience)); err != nil {
		return res, err
	}
	switch s.dialect {
	case "text":
		res, err = s.text(op)
	case "meta":
		res, err = s.meta(op)
	default:
		res, err = s.binary(op)
	}
	if err != nil {
		err = fmt.Errorf("%s %s %s: %w", s.dialect, op.verb, op.key, err)
	}
	return res, err
}

func (s *speaker) text(op speakerOp) (res speakerResult, err error) {
	request := fmt.Sprintf("%s %s 0 %d %d", op.verb, op.key, op.ttl, len(op.value))
	switch op.verb {
	case "get":
		request = "gets " + op.key
	case "delete":
		request = "delete " + op.key
	case "incr":
		request = "incr " + op.key + " 1"
	case "cas":
		request += fmt.Sprintf(" %d\r\n%s", op.token, op.value)
	default:
		request += "\r\n" + op.value
	}
	line, err := s.ask(request)
	var size int
	switch {
	case err != nil, line == "END", line == "NOT_STORED", line == "EXISTS", line == "NOT_FOUND":
	case line == "STORED", line == "DELETED":
		res.ok = true
	case op.verb == "incr":
		_, err = strconv.ParseUint(line, 10, 64)
		res.ok, res.value = true, line
	default:
		if _, err := fmt.Sscanf(line, "VALUE "+op.key+" 0 %d %d", &size, &res.token); err != nil {
			return res, fmt.Errorf("got %q", line)
		}
		res.ok = true
		res.value, err = s.body(size, "\r\nEND\r\n")
	}
	return res, err
}

func (s *speaker) meta(op speakerOp) (res speakerResult, err error) {
	request := map[string]string{"get": "mg %s c v", "delete": "md %s", "incr": "ma %s c v"}[op.verb]
	if request != "" {
		request = fmt.Sprintf(request, op.key)
	} else {
		mode := map[string]string{"set": "MS", "add": "ME", "append": "MA", "cas": fmt.Sprint("C", op.token)}[op.verb]
		request = fmt.Sprintf("ms %s %d c T%d %s\r\n%s", op.key, len(op.value), op.ttl, mode, op.value)
	}
	line, err := s.ask(request)
	if err != nil {
		return res, err
	}
	var size int
	switch code, _, _ := strings.Cut(line, " "); {
	case code == "EN", code == "NS", code == "EX", code == "NF":
		return res, nil
	case line == "HD":
	case code == "HD":
		_, err = fmt.Sscanf(line, "HD c%d", &res.token)
	default:
		if _, err := fmt.Sscanf(line, "VA %d c%d", &size, &res.token); err != nil {
			return res, fmt.Errorf("got %q", line)
		}
		res.value, err = s.body(size, "\r\n")
	}
	res.ok = true
	return res, err
}

func (s *speaker) binary(op speakerOp) (res speakerResult, err error) {
	request := "@" + op.verb + " key=" + op.key
	switch op.verb {
	case "incr":
		request += " delta=1 exp=0xffffffff"
	case "append":
		request += " value=" + op.value
	case "set", "add", "cas":
		request = fmt.Sprintf("%s cas=%d exp=%d value=%s", strings.Replace(request, "@cas", "@set", 1), op.token, op.ttl, op.value)
	}
	if _, err := io.WriteString(s, packetEncode(request)); err != nil {
		return res, err
	}
	line, err := packetRead(s.r)
	if err != nil {
		return res, err
	}
	line, res.value, _ = strings.Cut(line, " value=")
	for _, field := range strings.Fields(line)[1:] {
		switch name, text, _ := strings.Cut(field, "="); {
		case field == "status=0x01", field == "status=0x02", field == "status=0x05":
			return speakerResult{}, nil
		case name == "cas":
			res.token, err = strconv.ParseUint(text, 10, 64)
		case name == "number":
			res.value = text
		case field != "flags=0":
			return res, fmt.Errorf("got %q: %.100q", line, res.value)
		}
	}
	res.ok = true
	return res, err
}

// ask sends a line of text and returns the first line of the reply.
func (s *speaker) ask(request string) (string, error) {
	if _, err := io.WriteString(s, request+"\r\n"); err != nil {
		return "", err
	}
	line, err := s.r.ReadString('\n')
	return strings.TrimSuffix(line, "\r\n"), err
}

func (s *speaker) body(size int, end string) (string, error) {
	data := make([]byte, size+len(end))
	if _, err := io.ReadFull(s.r, data); err != nil {
		return "", err
	}
	if string(data[size:]) != end {
		return "", fmt.Errorf("a value of %d bytes ends in %q", size, data[size:])
	}
	return string(data[:size]), nil
}
