package server_test

import (
	"strconv"
	"testing"

	"github.com/memcas/memcas/client"
	"github.com/memcas/memcas/server"
)

func TestALongSearchShowsItsProgress(t *testing.T) {
	f := start(t, server.Config{})
	for i := range 200_001 {
		if _, err := f.Store.Set(strconv.Itoa(i), nil, 0); err != nil {
			t.Fatal(err)
		}
	}
	says(f.dial(), "lru_crawler metadump prefix absent", "OK\r\nOK\r\nOK\r\nEND")

	c, err := client.New(client.Options{Servers: []string{f.Addr}})
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	found := 0
	for _, err := range c.Keys(t.Context(), "19999") {
		if err != nil {
			t.Fatal(err)
		}
		found++
	}
	if found != 11 {
		t.Errorf("found %d keys, want 11", found)
	}
}
