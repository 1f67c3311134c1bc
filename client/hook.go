package client

import "context"

// A Hook is called at the start of each call, on the caller's goroutine. It gets
// the call's name, such as "get" or "lock", and its key, or the first of its keys.
//
// The call goes on with the context that the hook returns, which may carry a span.
// When the call ends, done gets its error; a miss is [ErrCacheMiss]. Done may be nil.
type Hook func(ctx context.Context, call, key string) (_ context.Context, done func(error))

// A span is an exported call that is under way.
type span struct {
	call, key string
	done      func(error)
}

// trace starts a span. Each exported call begins with
//
//	defer c.trace(&ctx, call, key).end(&err)
func (c *core) trace(ctx *context.Context, call, key string) span {
	s := span{call: call, key: key}
	if c.opts.Hook != nil {
		*ctx, s.done = c.opts.Hook(*ctx, call, key)
	}
	return s
}

// end names the call and its key in *err, and tells the hook.
func (s span) end(err *error) {
	if *err != nil {
		*err = &callError{s.call, s.key, *err}
	}
	if s.done != nil {
		s.done(*err)
	}
}
