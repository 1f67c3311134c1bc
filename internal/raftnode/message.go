package raftnode

import (
	"encoding/binary"
	"errors"
	"fmt"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"
)

// The kinds of message, as they are sent. A node ignores a kind that it does not
// know, and what follows the fields that it knows, so that later releases can add both.
const (
	kindRaft    = 1
	kindForward = 2
	kindHello   = 3
	kindQuery   = 4
)

// messageHeaderBytes covers the kind, From, To and the nonce.
const messageHeaderBytes = 1 + 3*8

// A Message goes from one node to another.
type Message struct {
	From, To uint64
	nonce    uint64 // the sender's Config.Nonce

	// At most one of these is set.
	raft    *raftpb.Message
	forward []byte // proposals for the leader, encoded as an entry
	hello   *hello
	query   *commitQuery
}

// Bulk reports whether the message may be large. Send such messages on a connection
// of their own, so that heartbeats and votes do not wait behind them on a narrow link.
// Appends without entries count too, since they must not overtake the others.
func (m Message) Bulk() bool { return m.forward != nil || m.raft.GetType() == raftpb.MsgApp }

// Append appends the encoded message to dst.
func (m Message) Append(dst []byte) []byte {
	kind := byte(kindHello)
	switch {
	case m.raft != nil:
		kind = kindRaft
	case m.forward != nil:
		kind = kindForward
	case m.query != nil:
		kind = kindQuery
	}
	dst = append(dst, kind)
	dst = binary.LittleEndian.AppendUint64(dst, m.From)
	dst = binary.LittleEndian.AppendUint64(dst, m.To)
	dst = binary.LittleEndian.AppendUint64(dst, m.nonce)
	switch kind {
	case kindRaft:
		dst, _ = proto.MarshalOptions{}.MarshalAppend(dst, m.raft) // it has no required fields, so it cannot fail
	case kindForward:
		dst = append(dst, m.forward...)
	case kindQuery:
		dst, _ = binary.Append(dst, binary.LittleEndian, m.query) // it has a fixed size, so it cannot fail
	default:
		dst, _ = binary.Append(dst, binary.LittleEndian, m.hello) // the same
	}
	return dst
}

// ParseMessage is the reverse of [Message.Append]. It keeps no part of data.
func ParseMessage(data []byte) (Message, error) {
	if len(data) < messageHeaderBytes {
		return Message{}, errors.New("a peer's message is too short")
	}
	m := Message{
		From:  binary.LittleEndian.Uint64(data[1:]),
		To:    binary.LittleEndian.Uint64(data[9:]),
		nonce: binary.LittleEndian.Uint64(data[17:]),
	}
	body := data[messageHeaderBytes:]
	var err error
	switch data[0] {
	case kindRaft:
		m.raft = new(raftpb.Message)
		err = proto.Unmarshal(body, m.raft)
		if err == nil {
			err = m.checkRaft()
		}
	case kindForward:
		m.forward = append([]byte{}, body...)
	case kindHello:
		m.hello = new(hello)
		_, err = binary.Decode(body, binary.LittleEndian, m.hello)
	case kindQuery:
		m.query = new(commitQuery)
		_, err = binary.Decode(body, binary.LittleEndian, m.query)
	}
	if err != nil {
		return Message{}, fmt.Errorf("a peer's message is malformed: %w", err)
	}
	return m, nil
}

// checkRaft refuses malformed messages that the library would use without a check.
func (m Message) checkRaft() error {
	r := m.raft
	if r.GetTo() != m.To {
		return errors.New("it names two receivers")
	}
	switch r.GetType() {
	case raftpb.MsgApp:
		for i, e := range r.GetEntries() {
			if e.GetIndex() != r.GetIndex()+uint64(i)+1 {
				return errors.New("its entries are out of order")
			}
		}
	case raftpb.MsgReadIndex, raftpb.MsgReadIndexResp:
		if len(r.GetEntries()) != 1 {
			return errors.New("it names no round of reads")
		}
	case raftpb.MsgHeartbeat, raftpb.MsgHeartbeatResp:
		size := len(r.GetContext())
		if size != 0 && size != 8 {
			return errors.New("its context has the wrong size")
		}
	case raftpb.MsgAppResp, raftpb.MsgSnap, raftpb.MsgTimeoutNow,
		raftpb.MsgVote, raftpb.MsgVoteResp, raftpb.MsgPreVote, raftpb.MsgPreVoteResp:
	default:
		return fmt.Errorf("peers do not send %v", r.GetType())
	}
	return nil
}

func (n *Node) messageTo(id uint64) Message {
	return Message{From: n.cfg.ID, To: id, nonce: n.cfg.Nonce}
}

func (n *Node) raftMessage(r *raftpb.Message) Message {
	m := n.messageTo(r.GetTo())
	m.raft = r
	return m
}
