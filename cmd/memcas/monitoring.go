package main

import (
	"errors"
	"time"
)

func (o *options) setSlowTime(text string) error {
	slow, err := time.ParseDuration(text)
	if err != nil || slow <= 0 {
		return errors.New("want a time above zero with its unit, such as 10ms")
	}
	o.server.SlowTime = slow
	return nil
}

// setPrefixDelimiter takes the first byte of a longer text, as memcached does.
func (o *options) setPrefixDelimiter(text string) error {
	o.server.Detail, o.server.PrefixDelimiter = true, text[0]
	return nil
}
