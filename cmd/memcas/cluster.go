package main

import "github.com/spf13/pflag"

// pinnedOptions says where pinned keys are kept.
type pinnedOptions struct {
	inMemory bool
}

func (p *pinnedOptions) addFlags(f *pflag.FlagSet) {
	f.BoolVar(&p.inMemory, "in-memory", false, "keep pinned keys in memory only, so that a restart loses them")
}

func (p *pinnedOptions) check() error { return nil }

// openPinned sets up the pinned side of s.store, s.server and s.metrics, before any of them is made.
func (s *service) openPinned() error { return nil }
