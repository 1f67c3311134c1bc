package monitor

import (
	"math/bits"
	"math/rand/v2"
	"time"

	"github.com/memcas/memcas/internal/txn"
	"github.com/memcas/memcas/store"
)

// maxStepSamples is the most steps of one transaction that are sampled.
const maxStepSamples = 8

// Keys finds the keys with the most requests and those with the most bytes.
// The zero value is ready to use.
type Keys struct {
	Requests, Bytes Sampler
}

// Record samples a batch in which every operation has its result. Its keys and
// values have at most maxBytes together. Most batches of a busy server hold no
// sample, and then Record looks at none of their operations.
//
// The first sample is at a random place, and the others follow at the stride. So
// every request and every byte has the same chance, whatever pattern the client has.
func (k *Keys) Record(now time.Duration, b *store.Batch, maxBytes int) {
	random := rand.Uint64()
	stride := k.Requests.currentStride(now)
	for i := random & (stride - 1); i < uint64(len(b.Ops)); i += stride {
		k.addRequest(now, &b.Ops[i], stride)
	}
	stride = k.Bytes.currentStride(now)
	offset := bits.RotateLeft64(random, 32) & (stride - 1)
	if offset < uint64(maxBytes) {
		k.sampleBytes(now, b, offset, stride, uint64(maxBytes))
	}
}

func (k *Keys) addRequest(now time.Duration, op *store.Op, stride uint64) {
	if !txn.IsKey(op.Key) {
		k.Requests.Add(now, op.Key, stride, stride == 1)
		return
	}
	sampleSteps(op, func(step *txn.Step, steps uint64) {
		k.Requests.Add(now, step.Key, stride*steps, stride*steps == 1)
	})
}

// sampleBytes samples the operations that hold the byte at offset, and each stride after it.
func (k *Keys) sampleBytes(now time.Duration, b *store.Batch, offset, stride, maxBytes uint64) {
	var end uint64 // of the operations so far
	for i := range b.Ops {
		op := &b.Ops[i]
		size := uint64(Size(op, &b.Results[i]))
		end += size
		if end <= offset {
			continue
		}
		k.addBytes(now, op, size, max(size, stride))
		offset = end + (offset-end)&(stride-1)
		if offset >= maxBytes {
			return
		}
	}
}

func (k *Keys) addBytes(now time.Duration, op *store.Op, size, weight uint64) {
	if !txn.IsKey(op.Key) {
		k.Bytes.Add(now, op.Key, weight, weight == size)
		return
	}
	sampleSteps(op, func(step *txn.Step, steps uint64) {
		own := uint64(len(step.Key) + len(step.Value))
		k.Bytes.Add(now, step.Key, own*steps*weight/size, weight == size && steps == 1)
	})
}

// sampleSteps visits some of the steps of the transaction that op runs, each with
// the number of steps that it stands for. Reading a receipt runs no step.
func sampleSteps(op *store.Op, visit func(step *txn.Step, steps uint64)) {
	steps := Steps(op)
	stride := len(steps)/(maxStepSamples+1) + 1
	for i := rand.IntN(stride); i < len(steps); i += stride {
		visit(&steps[i], uint64(stride))
	}
}

// Steps returns the steps of the transaction that op runs, if it runs a valid one.
func Steps(op *store.Op) []txn.Step {
	if !txn.IsKey(op.Key) || len(op.Value) == 0 {
		return nil
	}
	t, err := txn.Parse(op.Value)
	if err != nil {
		return nil
	}
	return t.Steps
}

// Size returns the bytes that an operation has moved: its key, and the value
// that the client sent or got.
func Size(op *store.Op, r *store.Result) int {
	size := len(op.Key) + len(op.Value)
	if len(op.Value) > 0 || r.Status != store.OK {
		return size
	}
	switch op.Kind {
	case store.Get:
		unchanged := op.Mode&store.IfToken != 0 && op.Token == r.Token
		if op.Mode&store.NoValue == 0 && !unchanged {
			size += r.Size
		}
	case store.Set, store.Add, store.Replace: // a large value goes straight to the store
		size += r.Size
	default:
	}
	return size
}
