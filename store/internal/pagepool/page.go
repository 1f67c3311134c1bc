package pagepool

import "github.com/memcas/memcas/store/internal/prefetch"

// A page has PageSize bytes, which is 1<<PageBits.
const (
	PageBits = 14
	PageSize = 1 << PageBits
)

// A Page is the unit of memory.
type Page [PageSize]byte

// From returns the page from an offset on, or nil if p is nil.
func (p *Page) From(offset int) []byte {
	// The compiler's own test for nil would read the page's first byte, which is a cache miss.
	if p == nil {
		return nil
	}
	return p[offset:]
}

// Prefetch starts to load the cache lines at two offsets, unless p is nil. An
// offset past the end wraps around.
func (p *Page) Prefetch(a, b int) {
	if p != nil {
		prefetch.Lines(&p[a&(PageSize-1)], &p[b&(PageSize-1)])
	}
}

// PrefetchLine is like Prefetch for one offset.
func (p *Page) PrefetchLine(offset int) {
	if p != nil {
		line := &p[offset&(PageSize-1)]
		prefetch.Lines(line, line)
	}
}
