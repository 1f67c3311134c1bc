// Package unixsock listens on a unix socket without harming what is at its path.
package unixsock

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"syscall"
)

// Listen makes a socket at path with the given permissions. It replaces a socket
// that nobody listens on, and nothing else. Closing the listener removes the socket.
//
// It sets the process's umask for a moment, so that the socket is never more
// open than perm. Files that are made meanwhile must ask for private modes.
func Listen(path string, perm fs.FileMode) (net.Listener, error) {
	if longest := len(syscall.RawSockaddrUnix{}.Path) - 1; len(path) > longest {
		return nil, fmt.Errorf("the path has %d bytes, and a socket's may have %d", len(path), longest)
	}
	if err := removeStale(path); err != nil {
		return nil, err
	}
	defer syscall.Umask(syscall.Umask(int(fs.ModePerm &^ perm)))
	return net.Listen("unix", path)
}

func removeStale(path string) error {
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if info.Mode().Type() != fs.ModeSocket {
		return fmt.Errorf("%s exists and is not a socket", path)
	}
	conn, err := net.Dial("unix", path)
	if err == nil {
		conn.Close()
		return fmt.Errorf("another server is listening on %s", path)
	}
	if !errors.Is(err, syscall.ECONNREFUSED) {
		return fmt.Errorf("%s may be in use: %w", path, err)
	}
	return os.Remove(path)
}
