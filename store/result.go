package store

import (
	"math"

	"github.com/memcas/memcas/internal/codec"
)

// The methods in this file are for a [Backend], which moves results between batches,
// and keeps some in order to answer a request that comes again.

// AppendResult gives the next operation its result. It copies the value to b.Values.
func (b *Batch) AppendResult(r Result) {
	if len(r.Value) > 0 {
		start := len(b.Values)
		b.Values = append(b.Values, r.Value...)
		r.Value = b.Values[start:len(b.Values):len(b.Values)]
	}
	b.Results = append(b.Results, r)
}

// Encode appends r to dst, in the form that is written to disk.
func (r *Result) Encode(dst []byte) []byte {
	e := codec.Encoder(dst)
	e.Uint(uint64(r.Status))
	e.Uint(uint64(r.State))
	e.Uint(uint64(r.Flags))
	e.Uint(uint64(r.Size))
	e.Uint(r.Token)
	e.Uint(r.Number)
	e.Duration(r.TTL)
	e.Duration(r.PriorTTL)
	e.Duration(r.Idle)
	e.Bytes(r.Value)
	return e
}

// AppendEncoded is like AppendResult, for each result that [Result.Encode] wrote to data.
func (b *Batch) AppendEncoded(data []byte) error {
	d := codec.Decoder{Rest: data}
	for d.More() {
		r := Result{
			Status: Status(d.UpTo(math.MaxUint8)), State: State(d.UpTo(math.MaxUint8)),
			Flags: uint32(d.UpTo(math.MaxUint32)), Size: int(d.UpTo(math.MaxInt)), Token: d.Uint(), Number: d.Uint(),
			TTL: d.Duration(), PriorTTL: d.Duration(), Idle: d.Duration(),
		}
		if value := d.Bytes(); len(value) > 0 {
			r.Value = value
		}
		b.AppendResult(r)
	}
	return d.Err
}
