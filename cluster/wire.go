package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"

	"github.com/memcas/memcas/internal/peers"
	"github.com/memcas/memcas/internal/raftnode"
	"github.com/memcas/memcas/store"
)

// A purpose is what a connection to the peer port is for.
type purpose string

const (
	forStream   purpose = "stream"
	forSnapshot purpose = "snapshot"
	forStatus   purpose = "status"
	forMembers  purpose = "members"
	forAdd      purpose = "add"
	forRemove   purpose = "remove"
	forChange   purpose = "change" // A node passes a step of add or remove to the leader.
	forBackup   purpose = "backup"
	forRestore  purpose = "restore"
)

// A hello opens every connection, and gets an answer.
type hello struct {
	Purpose purpose `json:"purpose"`
	From    string  `json:"from,omitempty"`    // the caller's peer address, if it is a node
	Caller  *report `json:"caller,omitempty"`  // and what it says of itself
	Node    string  `json:"node,omitempty"`    // the node that is called, or the one to add or remove
	Replace bool    `json:"replace,omitempty"` // in a restore

	Change *raftnode.Change `json:"change,omitempty"`
}

type answer struct {
	Error     string `json:"error,omitempty"`
	Unknown   bool   `json:"unknown,omitempty"`    // The request failed, but may yet take effect.
	NotLeader bool   `json:"not_leader,omitempty"` // Only the leader takes the request.

	// These say what the node thinks of a caller that is another node.
	Recognized bool   `json:"recognized,omitempty"` // It takes this process for the owner of its ID.
	Duplicate  string `json:"duplicate,omitempty"`  // This is the address of another process with that ID.

	Report  *report  `json:"report,omitempty"`
	Members []Member `json:"members,omitempty"`
	Items   int      `json:"items,omitempty"` // in a restore
}

// A report is what one node tells another about itself.
type report struct {
	Status
	Process  string   `json:"process"` // random for each start
	Standing standing `json:"standing"`
	Level    uint64   `json:"level"` // the highest feature level that its program has

	// Prefixes are those that the node routes as pinned. If PrefixesKnown is false,
	// its cluster may have more.
	Prefixes      []string `json:"prefixes"`
	PrefixesKnown bool     `json:"prefixes_known"`

	Members raftnode.Members `json:"members,omitempty"`

	LowOnSpace    bool `json:"low_on_space,omitempty"`     // Its disk has no room for more data.
	LowOnLogSpace bool `json:"low_on_log_space,omitempty"` // It has room only for deletes and releases.
}

func formatID(id uint64) string {
	if id == 0 {
		return ""
	}
	return fmt.Sprintf("%016x", id)
}

// parseID gives zero for anything that is not an ID.
func parseID(text string) uint64 {
	id, err := strconv.ParseUint(text, 16, 64)
	if err != nil {
		return 0
	}
	return id
}

// answerOf turns the result of a request into an answer.
func answerOf(err error) answer {
	if err == nil {
		return answer{}
	}
	return answer{Error: err.Error(), Unknown: errors.Is(err, store.ErrUnknown), NotLeader: errors.Is(err, raftnode.ErrNotLeader)}
}

// A remoteError is an error that another process has sent.
type remoteError struct{ answer answer }

func (e *remoteError) Error() string { return e.answer.Error }

func (e *remoteError) Is(target error) bool {
	return e.answer.Unknown && target == store.ErrUnknown || e.answer.NotLeader && target == raftnode.ErrNotLeader
}

// receiveAnswer returns a [remoteError] if the node answers with an error.
func receiveAnswer(r io.Reader) (answer, error) {
	a, err := peers.Receive[answer](r)
	switch {
	case err != nil:
		return a, fmt.Errorf("no answer from the node: %w", err)
	case a.Error != "":
		return a, &remoteError{a}
	}
	return a, nil
}

// receiveOutcome reads the answer to a request that changes something. If none
// comes, the outcome is unknown.
func receiveOutcome(r io.Reader) (answer, error) {
	a, err := receiveAnswer(r)
	if err != nil && a.Error == "" {
		err = fmt.Errorf("%w: %w", store.ErrUnknown, err)
	}
	return a, err
}

// greet sends a hello and reads the first answer, before ctx ends. It closes
// conn if it fails.
func greet(ctx context.Context, conn net.Conn, h hello) (answer, error) {
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	var a answer
	err := peers.Send(conn, h)
	if err == nil {
		a, err = receiveAnswer(conn)
	}
	timedOut := !stop()
	if timedOut {
		err = errors.New("no answer in time")
	}
	if err == nil {
		return a, nil
	}
	_ = conn.Close()
	peerHangs := timedOut && h.From != "" // A person is more likely to have mixed up the ports.
	if a.Error == "" && !errors.Is(err, peers.ErrVersion) && !peers.IsRefusedCertificate(err) && !peerHangs {
		err = fmt.Errorf("%w (is it a peer address, with TLS at both ends or neither?)", err)
	}
	return a, err
}

// requestChange asks for a change of members on a connection that has been
// greeted. The node acts only on this second message, so a failed greeting is
// sure to have changed nothing.
func requestChange(conn net.Conn) error {
	err := peers.Send(conn, answer{})
	if err != nil {
		return err
	}
	_, err = receiveOutcome(conn)
	return err
}
