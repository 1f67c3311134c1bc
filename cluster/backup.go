package cluster

import (
	"bufio"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"time"

	"github.com/memcas/memcas/internal/machine"
	"github.com/memcas/memcas/internal/peers"
	"github.com/memcas/memcas/internal/raftnode"
)

const (
	// uploadTimeout gives up on a caller that stalls, and so would block other restores.
	uploadTimeout = time.Minute

	// restoreTimeout bounds the one entry that puts a backup in place.
	restoreTimeout = 10 * time.Minute
)

// sendBackup streams a backup straight from memory, so it needs no room on the disk.
func (g *group) sendBackup(conn net.Conn) error {
	backup, err := g.openBackup()
	if err != nil {
		return peers.Send(conn, answerOf(err))
	}
	defer backup.Close()
	err = peers.Send(conn, answer{})
	if err != nil {
		return err
	}
	return peers.Transfer(g.ctx, conn, backup.Write)
}

// openBackup captures all that was committed before the call.
func (g *group) openBackup() (*machine.Backup, error) {
	var backup *machine.Backup
	for backup == nil { // The machine may have become busy again since it caught up.
		err := g.catchUp()
		if err != nil {
			return nil, err
		}
		d := g.driver.Load()
		d.update(func(time.Duration) { backup = d.raft.Backup() })
	}
	return backup, nil
}

// restore passes a backup through the log in parts, and then has one entry put it in place.
func (g *group) restore(conn net.Conn, replace bool) (items int, err error) {
	select {
	case g.restoring <- struct{}{}:
		defer func() { <-g.restoring }()
	case <-time.After(startWait):
		return 0, errors.New("another restore is under way")
	}
	err = g.catchUp()
	if err != nil {
		return 0, err
	}
	if !replace && g.machine.Replica().Stats().Items > 0 {
		return 0, machine.ErrNotEmpty
	}
	err = peers.Send(conn, answer{})
	if err != nil {
		return 0, err
	}
	checksum := crc32.NewIEEE()
	info, err := g.stage(io.TeeReader(peers.NewChunkReader(deadlineReader{conn}), checksum))
	if err != nil {
		// This frees the staged parts. If it fails, the machine gives them up later.
		_ = g.run(&raftnode.Request{Command: machine.Stage(0, nil)})
		// Whatever became of the last part, the keys have not changed.
		return 0, fmt.Errorf("nothing was restored: %v", err) //nolint:errorlint // The cause must not count as the outcome.
	}
	err = g.run(&raftnode.Request{Command: machine.Restore(replace, checksum.Sum32()), Timeout: restoreTimeout})
	if err != nil {
		return 0, err
	}
	g.log.Info("restored the pinned keys from a backup", "items", info.Items)
	return int(info.Items), nil
}

// stage verifies a backup, and puts it in every node's staging area.
func (g *group) stage(upload io.Reader) (machine.BackupInfo, error) {
	parts := bufio.NewWriterSize(&stager{group: g}, machine.CommandBytes)
	info, err := machine.CopyBackup(parts, upload)
	if err != nil {
		return info, err
	}
	// The caller counts the restore as begun only when it has sent the end mark.
	_, err = io.Copy(io.Discard, upload)
	if err != nil {
		return info, err
	}
	err = parts.Flush()
	if err == nil && g.machine.Settings().PinBytes == 0 { // The folder is new, and was opened by Admin.
		err = g.run(&raftnode.Request{Command: machine.Configure(info.Settings)})
	}
	return info, err
}

// A stager makes a command of each write.
type stager struct {
	group  *group
	offset int64
}

func (s *stager) Write(part []byte) (int, error) {
	err := s.group.checkSpace(int64(len(part)))
	if err == nil {
		err = s.group.run(&raftnode.Request{Command: machine.Stage(s.offset, part)})
	}
	if err != nil {
		return 0, err
	}
	s.offset += int64(len(part))
	return len(part), nil
}

// A deadlineReader gives each read uploadTimeout.
type deadlineReader struct{ conn net.Conn }

func (r deadlineReader) Read(p []byte) (int, error) {
	r.conn.SetReadDeadline(time.Now().Add(uploadTimeout))
	return r.conn.Read(p)
}
