module github.com/memcas/memcas/bench/peers

go 1.26.0

require (
	github.com/VictoriaMetrics/fastcache v1.13.2
	github.com/cespare/xxhash/v2 v2.3.0 // indirect
	github.com/coocood/freecache v1.2.7
	github.com/golang/snappy v1.0.0 // indirect
	github.com/maypok86/otter/v2 v2.4.0
	golang.org/x/sys v0.34.0 // indirect
)
