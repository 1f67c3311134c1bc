// Package peers benchmarks the embedded store beside other Go caches. It is a
// module of its own, so that users of memcas do not download them. In this folder:
//
//	go test -bench . -cpu 1,2
package peers
