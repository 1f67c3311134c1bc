// Host embeds a server in a program that can use up all of its descriptors.
// It does so when it reads the line "hog", and frees them at any other line.
//
// Usage: host ADDRESS LOOPS
package main

import (
	"bufio"
	"fmt"
	"log"
	"os"
	"strconv"

	"github.com/memcas/memcas/server"
	"github.com/memcas/memcas/store"
)

func main() {
	loops, err := strconv.Atoi(os.Args[2])
	if err != nil {
		log.Fatal(err)
	}
	st, err := store.New(store.Options{})
	if err != nil {
		log.Fatal(err)
	}
	go func() { log.Fatal(server.New(st, server.Config{Loops: loops}).ListenAndServe(os.Args[1])) }()

	var hoard []*os.File
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); fmt.Println("done:", lines.Text()) {
		for _, f := range hoard {
			_ = f.Close()
		}
		hoard = nil
		for lines.Text() == "hog" {
			f, err := os.Open(os.DevNull)
			if err != nil {
				break
			}
			hoard = append(hoard, f)
		}
	}
}
