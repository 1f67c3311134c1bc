package pagepool

import "testing"

// fill takes pages up to the limit, and writes each one's number to it.
func fill(t *testing.T, p *Pool, pages []*Page) []*Page {
	t.Helper()
	for p.Used() < p.Limit() {
		if !p.Prepare(1) || !p.TryReserve(1) {
			t.Fatalf("no page after %d: %v", p.Used(), p.Refusal())
		}
		page := p.Take()
		page[0], page[PageSize-1] = byte(len(pages)), byte(len(pages)>>8)
		pages = append(pages, page)
		if p.Resident() > p.Limit() {
			t.Fatalf("%d pages are resident under a limit of %d", p.Resident(), p.Limit())
		}
	}
	return pages
}

func TestPagesKeepTheirContentWithinTheLimit(t *testing.T) {
	p := New(8, 1<<20)
	defer p.Close()
	p.SetLimit(1500)
	pages := fill(t, p, nil)
	if p.TryReserve(1) || p.Over() || p.MustFree() {
		t.Fatal("the pool is not exactly full")
	}
	p.SetLimit(300)
	for p.MustFree() {
		p.Put(pop(&pages))
	}
	p.Trim()
	if len(pages) != 300 || p.Resident() != 300 {
		t.Fatalf("%d pages are left, and %d are resident", len(pages), p.Resident())
	}
	p.SetLimit(2500)
	for i, page := range fill(t, p, pages) {
		if got := int(page[0]) | int(page[PageSize-1])<<8; got != i {
			t.Fatalf("page %d holds %d", i, got)
		}
	}
}
