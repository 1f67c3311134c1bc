package raftnode

import "fmt"

// A libraryError is raised by the Raft library when it finds its state impossible.
type libraryError string

// haltOnLibraryError, when deferred, turns a libraryError into a node that has
// stopped and says why. The cache keys of the process are still served.
func (n *Node) haltOnLibraryError() {
	switch cause := recover().(type) {
	case nil:
	case libraryError:
		n.halt(fmt.Errorf("the Raft log is inconsistent: %s", cause))
	default:
		panic(cause)
	}
}

// quietLogger is a raft.Logger that drops the library's running commentary.
// What an operator needs to know is in [Status].
type quietLogger struct{}

func (quietLogger) Debug(...any)            {}
func (quietLogger) Debugf(string, ...any)   {}
func (quietLogger) Info(...any)             {}
func (quietLogger) Infof(string, ...any)    {}
func (quietLogger) Warning(...any)          {}
func (quietLogger) Warningf(string, ...any) {}
func (quietLogger) Error(...any)            {}
func (quietLogger) Errorf(string, ...any)   {}

func (l quietLogger) Fatal(args ...any)                 { l.Panic(args...) }
func (l quietLogger) Fatalf(format string, args ...any) { l.Panicf(format, args...) }
func (quietLogger) Panic(args ...any)                   { panic(libraryError(fmt.Sprint(args...))) }
func (quietLogger) Panicf(format string, args ...any) {
	panic(libraryError(fmt.Sprintf(format, args...)))
}
