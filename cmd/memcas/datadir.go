package main

import (
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"strconv"

	"github.com/memcas/memcas/internal/daemon"
)

// serviceStateDir holds a folder for each user of -u who has no home.
const serviceStateDir = "/var/lib/memcas"

// prepareServiceDataDir runs as root, before the change to user. If pinned keys
// would go to a home that the user does not have, it gives them a folder under
// serviceStateDir. A folder that is in use already is always kept.
func (s *service) prepareServiceDataDir(user daemon.User) {
	if s.pinned.inMemory || s.pinned.node.Dir != "" || systemdStateDir() != "" {
		return
	}
	name, err := s.dataDirName()
	if err != nil {
		return // chooseDataDir reports it
	}
	private := filepath.Join(serviceStateDir, user.Name)
	dir := filepath.Join(private, name)
	inHome := filepath.Join(homeStateDir(user.Home), "memcas", name)
	if !exists(dir) && (user.OwnsHome() || exists(inHome)) {
		return
	}
	s.pinned.node.Dir = dir
	if err := user.MakePrivateDir(private); err != nil {
		s.log.Warn("could not make a folder for the user of -u", "err", err)
	}
}

// chooseDataDir fills in the folder for pinned keys if none was given. The
// cache works without one, so a failure does not stop the start.
func (s *service) chooseDataDir() error {
	if !s.pinned.inMemory && s.pinned.node.Dir == "" {
		s.pinned.node.Dir, s.noDataDir = s.defaultDataDir()
	}
	return nil
}

func (o *options) defaultDataDir() (string, error) {
	if dir := systemdStateDir(); dir != "" {
		return dir, nil
	}
	state := os.Getenv("XDG_STATE_HOME")
	if !filepath.IsAbs(state) { // the XDG specification says to ignore a relative path
		home, err := os.UserHomeDir()
		if err != nil {
			return "", err
		}
		state = homeStateDir(home)
	}
	name, err := o.dataDirName()
	if err != nil {
		return "", err
	}
	return filepath.Join(state, "memcas", name), nil
}

// dataDirName names the folder after where the server listens, so that the same
// command finds the same data again, and no other server does.
func (o *options) dataDirName() (string, error) {
	if o.socket != "" {
		socket, err := filepath.Abs(o.socket)
		if err != nil {
			return "", err
		}
		return url.PathEscape(socket[1:]), nil
	}
	if o.endpoints[0].port == 0 {
		return "", errors.New("port 0 is another at each start, and so names no folder")
	}
	return strconv.Itoa(o.endpoints[0].port), nil
}

func systemdStateDir() string {
	if dirs := filepath.SplitList(os.Getenv("STATE_DIRECTORY")); len(dirs) > 0 {
		return dirs[0]
	}
	return ""
}

func homeStateDir(home string) string { return filepath.Join(home, ".local", "state") }

// exists reports whether anything is at path, even a link that leads nowhere.
func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
