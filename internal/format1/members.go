package format1

import (
	"strconv"
	"strings"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/memcas/memcas/internal/raftnode"
)

// A membership is a whole list of members. The names of the fields are those in the files.
type membership struct {
	Servers []struct {
		Suffrage uint64 // 0 for a voter
		ID       string
		Address  string // ID@HOST:PORT
	}
}

func decodeMembers(data []byte) (raftnode.Members, error) {
	var list membership
	if err := msgpack.Unmarshal(data, &list); err != nil {
		return nil, damaged("a list of members: %v", err)
	}
	return list.members()
}

func (list membership) members() (raftnode.Members, error) {
	var members raftnode.Members
	for _, s := range list.Servers {
		id, err := parseID(s.ID)
		if err != nil {
			return nil, err
		}
		_, addr, _ := strings.Cut(s.Address, "@")
		members = append(members, raftnode.Member{ID: id, Addr: addr, Voter: s.Suffrage == 0})
	}
	return members, nil
}

// parseID reads an ID of 16 hexadecimal digits. So every node derives the same
// number, and it is printed as before.
func parseID(text string) (uint64, error) {
	id, err := strconv.ParseUint(text, 16, 64)
	if err != nil {
		return 0, damaged("%q is not the ID of a node", text)
	}
	return id, nil
}

// isOnlyVoter reports whether no entry can commit, or fail to, without this node.
func isOnlyVoter(members raftnode.Members, id uint64) bool {
	for _, m := range members {
		if m.Voter != (m.ID == id) {
			return false
		}
	}
	return len(members) > 0
}
