package codec

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
)

// Format is the version of the formats that this program writes. It reads all
// versions from 1 up to this one.
const Format = 2

// A frame is a version (1 byte), a length (4), a payload, and a checksum of the three (4).
const (
	frameHead = 1 + 4
	frameTail = 4
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// CheckVersion returns an error unless this program reads the format.
func CheckVersion(version byte) error {
	switch {
	case version > Format:
		return fmt.Errorf("%w: format %d, where this one reads up to %d", ErrNewerFormat, version, Format)
	case version == 0:
		return fmt.Errorf("%w: format 0 does not exist", ErrDamaged)
	}
	return nil
}

// WriteFrame writes payload as one frame of the present format.
func WriteFrame(w io.Writer, payload []byte) error {
	frame := append(make([]byte, 0, frameHead+len(payload)+frameTail), Format)
	frame = binary.BigEndian.AppendUint32(frame, uint32(len(payload)))
	frame = append(frame, payload...)
	frame = binary.BigEndian.AppendUint32(frame, crc32.Checksum(frame, castagnoli))
	_, err := w.Write(frame)
	return err
}

// ReadFrame reads exactly one frame. An early end is damage. Memory grows only as
// bytes arrive, because the length may be damaged too.
func ReadFrame(r io.Reader) (version byte, payload []byte, err error) {
	var head [frameHead]byte
	var body bytes.Buffer
	_, err = io.ReadFull(r, head[:])
	if err == nil {
		_, err = io.CopyN(&body, r, int64(binary.BigEndian.Uint32(head[1:]))+frameTail)
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return 0, nil, fmt.Errorf("%w: it ends early", ErrDamaged)
	} else if err != nil {
		return 0, nil, err
	}
	size := body.Len() - frameTail
	payload, tail := body.Bytes()[:size], body.Bytes()[size:]
	if crc32.Update(crc32.Checksum(head[:], castagnoli), castagnoli, payload) != binary.BigEndian.Uint32(tail) {
		return 0, nil, fmt.Errorf("%w: wrong checksum", ErrDamaged)
	}
	return head[0], payload, CheckVersion(head[0])
}
