package store_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/memcas/memcas/store"
)

func Example() {
	st, err := store.New(store.Options{MaxBytes: 256 << 20})
	if err != nil {
		log.Fatal(err)
	}
	defer st.Close()

	token, _ := st.Set("page", []byte("draft"), time.Hour)
	_, err = st.CompareAndSwap("page", token, []byte("mine"), time.Hour)
	fmt.Println(err)
	_, err = st.CompareAndSwap("page", token, []byte("yours"), time.Hour)
	fmt.Println(errors.Is(err, store.ErrConflict))
	// Output:
	// <nil>
	// true
}

// A pinned counter is never evicted, and refuses to go below zero.
func ExampleStore_Decr() {
	st, _ := store.New(store.Options{})
	defer st.Close()

	_, _ = st.Set("pin:seats", []byte("1"), 0)
	fmt.Println(st.Decr("pin:seats", 1))
	fmt.Println(st.Decr("pin:seats", 1))
	// Output:
	// 0 <nil>
	// 0 store: key "pin:seats": counter would leave its range
}

func ExampleStore_Update() {
	st, _ := store.New(store.Options{})
	defer st.Close()

	for range 3 {
		item, _ := st.Update(context.Background(), "rating", func(it *store.Item) error {
			it.Value = append(it.Value, '*')
			return nil
		})
		fmt.Printf("%s\n", item.Value)
	}
	// Output:
	// *
	// **
	// ***
}

func ExampleStore_Do() {
	st, _ := store.New(store.Options{})
	defer st.Close()

	batch := store.Batch{Ops: []store.Op{
		{Kind: store.Set, Key: []byte("a"), Value: []byte("apple"), Flags: 7},
		{Kind: store.Get, Key: []byte("a")},
		{Kind: store.Get, Key: []byte("b")},
	}}
	st.Do(&batch)
	for _, r := range batch.Results {
		fmt.Printf("%v %q %d\n", r.Status, r.Value, r.Flags)
	}
	// Output:
	// ok "" 7
	// ok "apple" 7
	// not found "" 0
}

func ExampleStore_GetOrLoad() {
	st, _ := store.New(store.Options{})
	defer st.Close()

	ctx := context.Background()
	render := func(context.Context) ([]byte, error) { return []byte("<h1>Home</h1>"), nil }
	opts := store.LoadOptions{TTL: time.Minute, Stale: time.Hour}
	page, err := st.GetOrLoad(ctx, "page:home", opts, render)
	fmt.Println(string(page), err)

	// The second call finds the page, and does not load it.
	page, err = st.GetOrLoad(ctx, "page:home", opts, func(context.Context) ([]byte, error) { return []byte("again"), nil })
	fmt.Println(string(page), err)
	// Output:
	// <h1>Home</h1> <nil>
	// <h1>Home</h1> <nil>
}
