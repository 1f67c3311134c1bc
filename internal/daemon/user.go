package daemon

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
)

// A User is an account that a process started by root can change to.
type User struct {
	Name, Home string
	UID, GID   int
}

// LookupUser finds the account with this name.
func LookupUser(name string) (User, error) {
	u, err := user.Lookup(name)
	if err != nil {
		return User{}, err
	}
	uid, uidErr := strconv.Atoi(u.Uid)
	gid, gidErr := strconv.Atoi(u.Gid)
	return User{Name: u.Username, Home: u.HomeDir, UID: uid, GID: gid}, errors.Join(uidErr, gidErr)
}

// Become gives up root for the user and the user's main group, and makes the
// environment name that user's folders.
func (u User) Become() error {
	if err := syscall.Setgroups(nil); err != nil {
		return fmt.Errorf("leave root's groups: %w", err)
	}
	if err := syscall.Setgid(u.GID); err != nil {
		return fmt.Errorf("become group %d: %w", u.GID, err)
	}
	if err := syscall.Setuid(u.UID); err != nil {
		return fmt.Errorf("become user %d: %w", u.UID, err)
	}
	return errors.Join(os.Setenv("HOME", u.Home), os.Unsetenv("XDG_STATE_HOME"))
}

// OwnsHome reports whether the user's home folder exists and belongs to the user.
func (u User) OwnsHome() bool { return isOwnedBy(u.Home, u.UID) }

// MakePrivateDir makes a folder that only the user can use, and its parent,
// which everybody can enter. It must be called by root. It changes nothing in a
// parent that is not root's, since that one's owner could replace the folder.
func (u User) MakePrivateDir(dir string) error {
	parent := filepath.Dir(dir)
	if err := makeDir(parent, 0o755); err != nil {
		return err
	}
	if !isOwnedBy(parent, 0) {
		return fmt.Errorf("%s does not belong to root", parent)
	}
	if err := makeDir(dir, 0o700); err != nil {
		return err
	}
	return os.Lchown(dir, u.UID, u.GID)
}

// makeDir makes a folder that outlasts a power cut, with exactly this mode
// whatever the umask. It leaves an existing folder as it is.
func makeDir(dir string, mode fs.FileMode) error {
	err := os.Mkdir(dir, mode)
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	if err != nil {
		return err
	}
	parent, err := os.Open(filepath.Dir(dir))
	if err != nil {
		return err
	}
	return errors.Join(os.Chmod(dir, mode), parent.Sync(), parent.Close())
}

func isOwnedBy(path string, uid int) bool {
	var stat syscall.Stat_t
	return syscall.Stat(path, &stat) == nil && int(stat.Uid) == uid
}
