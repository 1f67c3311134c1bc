package main

import (
	"bytes"
	"context"
	"fmt"
	"strconv"

	"github.com/memcas/memcas/bench/internal/driver"
)

// This file speaks Valkey's protocol, RESP 2. A client library would take a
// goroutine for each connection, and cost several times what memcas's load does.

// appendCommand appends a command.
func appendCommand(dst []byte, words ...[]byte) []byte {
	dst = appendHeader(dst, '*', len(words))
	for _, word := range words {
		dst = appendHeader(dst, '$', len(word))
		dst = append(dst, word...)
		dst = append(dst, "\r\n"...)
	}
	return dst
}

func appendHeader(dst []byte, kind byte, n int) []byte {
	dst = strconv.AppendInt(append(dst, kind), int64(n), 10)
	return append(dst, "\r\n"...)
}

// words splits a command that has no spaces inside its arguments.
func words(command string) [][]byte { return bytes.Fields([]byte(command)) }

// parseRESP parses one reply, and appends its strings and numbers to fields, with
// arrays flattened. A null adds none. n is zero if buf does not hold all of it yet.
func parseRESP(buf []byte, fields [][]byte) (_ [][]byte, n int, err error) {
	for left := 1; left > 0; left-- {
		lineLen := bytes.IndexByte(buf[n:], '\n') + 1
		if lineLen == 0 {
			return fields, 0, nil
		}
		if lineLen < len("+\r\n") {
			return nil, 0, unexpectedReply(buf)
		}
		kind, text := buf[n], buf[n+1:n+lineLen-2]
		n += lineLen
		if kind == '+' || kind == ':' {
			fields = append(fields, text)
			continue
		}
		size, err := strconv.Atoi(string(text))
		switch {
		case err != nil || kind != '*' && kind != '$':
			return nil, 0, unexpectedReply(buf[:n])
		case size < 0:
		case kind == '*':
			left += size
		case len(buf) < n+size+2:
			return fields, 0, nil
		default:
			fields = append(fields, buf[n:n+size])
			n += size + 2
		}
	}
	return fields, n, nil
}

// ask sends one command. The fields of the reply last until the next use of conn.
func ask(ctx context.Context, conn *driver.Conn, command ...[]byte) (fields [][]byte, err error) {
	conn.Out = appendCommand(conn.Out[:0], command...)
	err = conn.Exchange(ctx, func(buf []byte) (n int, last bool, err error) {
		fields, n, err = parseRESP(buf, nil)
		return n, true, err
	})
	return fields, err
}

// askNumber sends a command whose reply starts with a number.
func askNumber(ctx context.Context, conn *driver.Conn, command string) (int64, error) {
	fields, err := ask(ctx, conn, words(command)...)
	if err != nil {
		return 0, err
	}
	if len(fields) == 0 {
		return 0, fmt.Errorf("%s gave nothing", command)
	}
	return strconv.ParseInt(string(fields[0]), 10, 64)
}
