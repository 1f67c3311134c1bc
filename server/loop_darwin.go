package server

import "net"

// listenLoops uses the plain driver, since the event loop is tuned to Linux.
func (s *Server) listenLoops(addrs []string) ([]net.Addr, error) { return s.listenPlain(addrs) }
