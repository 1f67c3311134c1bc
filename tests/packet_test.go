package tests

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// This file turns binary packets to and from the one-line form of
// testdata/transcripts/README.md. It shares no code with package protocol, so
// that a mistake there cannot cancel out.

const (
	packetHeaderLen = 24
	packetRequest   = 0x80
	packetReply     = 0x81
)

var packetOpcodes = map[string]byte{
	"get": 0x00, "set": 0x01, "add": 0x02, "replace": 0x03, "delete": 0x04, "incr": 0x05, "decr": 0x06,
	"quit": 0x07, "flush": 0x08, "getq": 0x09, "noop": 0x0a, "version": 0x0b, "getk": 0x0c, "getkq": 0x0d,
	"append": 0x0e, "prepend": 0x0f, "stat": 0x10, "setq": 0x11, "addq": 0x12, "replaceq": 0x13,
	"deleteq": 0x14, "incrq": 0x15, "decrq": 0x16, "quitq": 0x17, "flushq": 0x18, "appendq": 0x19,
	"prependq": 0x1a, "touch": 0x1c, "gat": 0x1d, "gatq": 0x1e, "sasl_list": 0x20, "sasl_auth": 0x21,
	"sasl_step": 0x22, "gatk": 0x23, "gatkq": 0x24, "unassigned": 0x70,
}

var packetNames = func() map[byte]string {
	names := map[byte]string{}
	for name, opcode := range packetOpcodes {
		names[opcode] = name
	}
	return names
}()

// packetEncode builds the request that a line such as "@set key=k exp=9 value=v"
// describes. It panics on a mistake in the line.
func packetEncode(line string) string {
	line, value, _ := strings.Cut(line, " value=")
	words := strings.Split(strings.TrimPrefix(line, "@"), " ")
	fields := map[string]string{}
	for _, word := range words[1:] {
		name, text, _ := strings.Cut(word, "=")
		fields[name] = text
	}
	take := func(name string) (string, bool) {
		text, ok := fields[name]
		delete(fields, name)
		return text, ok
	}
	number := func(name string, otherwise int) uint64 {
		text, ok := take(name)
		if !ok {
			return uint64(otherwise)
		}
		n, err := strconv.ParseUint(text, 0, 64)
		if err != nil {
			panic(fmt.Errorf("%s: %w", line, err))
		}
		return n
	}

	be := binary.BigEndian
	var extras []byte
	switch strings.TrimSuffix(words[0], "q") {
	case "set", "add", "replace":
		extras = be.AppendUint32(be.AppendUint32(nil, uint32(number("flags", 0))), uint32(number("exp", 0)))
	case "incr", "decr":
		extras = be.AppendUint64(be.AppendUint64(nil, number("delta", 0)), number("initial", 0))
		extras = be.AppendUint32(extras, uint32(number("exp", 0)))
	default:
		if _, ok := fields["exp"]; ok {
			extras = be.AppendUint32(nil, uint32(number("exp", 0)))
		}
	}
	if _, ok := fields["extlen"]; ok {
		extras = make([]byte, number("extlen", 0))
	}
	key, _ := take("key")
	opcode, known := packetOpcodes[words[0]]

	header := be.AppendUint16([]byte{packetRequest, opcode}, uint16(len(key)))
	header = append(header, byte(len(extras)), 0, 0, 0)
	header = be.AppendUint32(header, uint32(number("bodylen", len(extras)+len(key)+len(value))))
	header = be.AppendUint32(header, uint32(number("opaque", 0)))
	header = be.AppendUint64(header, number("cas", 0))
	if !known || len(fields) > 0 {
		panic(fmt.Errorf("%s: unknown command, or unknown fields %v", line, slices.Collect(maps.Keys(fields))))
	}
	return string(header) + string(extras) + key + value
}

// packetRead reads one reply, and describes all of it but the fields that are zero.
func packetRead(r io.Reader) (string, error) {
	be := binary.BigEndian
	header := make([]byte, packetHeaderLen)
	if _, err := io.ReadFull(r, header); err != nil {
		return "", err
	}
	name, keyLen, extrasLen, bodyLen := packetNames[header[1]], int(be.Uint16(header[2:])), int(header[4]), int(be.Uint32(header[8:]))
	if header[0] != packetReply || header[5] != 0 || name == "" || extrasLen+keyLen > bodyLen {
		return "", fmt.Errorf("not the header of a reply: %q", header)
	}
	body := make([]byte, bodyLen)
	if _, err := io.ReadFull(r, body); err != nil {
		return "", err
	}
	extras, key, value := body[:extrasLen], body[extrasLen:extrasLen+keyLen], body[extrasLen+keyLen:]

	line := []byte("@" + name)
	status := be.Uint16(header[6:])
	if status != 0 {
		line = fmt.Appendf(line, " status=%#02x", status)
	}
	if opaque := be.Uint32(header[12:]); opaque != 0 {
		line = fmt.Appendf(line, " opaque=%d", opaque)
	}
	if cas := be.Uint64(header[16:]); cas != 0 {
		line = fmt.Appendf(line, " cas=%d", cas)
	}
	if extrasLen == 4 {
		line = fmt.Appendf(line, " flags=%d", be.Uint32(extras))
	} else if extrasLen > 0 {
		line = fmt.Appendf(line, " extras=%s", hex.EncodeToString(extras))
	}
	if keyLen > 0 {
		line = fmt.Appendf(line, " key=%s", key)
	}
	if arithmetic := name == "incr" || name == "decr"; arithmetic && status == 0 && len(value) == 8 {
		line = fmt.Appendf(line, " number=%d", be.Uint64(value))
	} else if len(value) > 0 {
		line = fmt.Appendf(line, " value=%s", value)
	}
	return string(line), nil
}
