package main

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"net"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	"google.golang.org/protobuf/encoding/protowire"
)

// A grpcLayer makes gRPC calls look like a pipelined protocol, so that the same
// event loop can drive etcd. etcd's own client would use a large share of the
// processors that the servers need.
//
// Write takes whole calls, as [appendCall] writes them. Read gives the responses
// in the order of the calls, as [parseResponse] reads them.
//
// It does not track how much the server lets it send. The callers have at most a
// few KiB in flight, which is within the smallest window.
type grpcLayer struct {
	socket  net.Conn
	framer  *http2.Framer
	in, out bytes.Buffer // frames
	encoder *hpack.Encoder
	headers bytes.Buffer // the encoder's output

	nextStream, oldestStream uint32
	responses                map[uint32]*grpcResponse // by stream
	ready                    bytes.Buffer             // responses that Read has not given yet
}

type grpcResponse struct {
	body     []byte
	complete bool
}

const (
	frameHeaderLen = 9
	grpcHeaderLen  = 5 // a flag for compression, and the length of the message
)

func newGRPCLayer(socket net.Conn) (io.ReadWriter, error) {
	const headerTableSize, defaultWindow = 4096, 1<<16 - 1
	g := &grpcLayer{socket: socket, nextStream: 1, oldestStream: 1, responses: make(map[uint32]*grpcResponse)}
	g.framer = http2.NewFramer(&g.out, &g.in)
	g.framer.ReadMetaHeaders = hpack.NewDecoder(headerTableSize, nil)
	g.encoder = hpack.NewEncoder(&g.headers)
	g.out.WriteString(http2.ClientPreface)
	// Writes to a bytes.Buffer do not fail. The window is more than any turn receives.
	_ = g.framer.WriteSettings()
	_ = g.framer.WriteWindowUpdate(0, math.MaxInt32-defaultWindow)
	return g, g.flush()
}

// appendCall appends a call of a method, such as "/etcdserverpb.KV/Put".
func appendCall(dst []byte, method string, request message) []byte {
	dst = protowire.AppendString(dst, method)
	dst = protowire.AppendVarint(dst, uint64(grpcHeaderLen+len(request)))
	dst = binary.BigEndian.AppendUint32(append(dst, 0), uint32(len(request)))
	return append(dst, request...)
}

// parseResponse returns the first response in buf. n is zero if it is not complete.
func parseResponse(buf []byte) (response message, n int) {
	if len(buf) < grpcHeaderLen {
		return nil, 0
	}
	n = grpcHeaderLen + int(binary.BigEndian.Uint32(buf[1:]))
	if len(buf) < n {
		return nil, 0
	}
	return buf[grpcHeaderLen:n], n
}

func (g *grpcLayer) Write(calls []byte) (int, error) {
	for rest := calls; len(rest) > 0; {
		method, methodLen := protowire.ConsumeString(rest)
		body, bodyLen := protowire.ConsumeBytes(rest[methodLen:])
		rest = rest[methodLen+bodyLen:]

		g.headers.Reset()
		for _, field := range []hpack.HeaderField{
			{Name: ":method", Value: "POST"}, {Name: ":scheme", Value: "http"}, {Name: ":path", Value: method}, {Name: ":authority", Value: "etcd"},
			{Name: "content-type", Value: "application/grpc"}, {Name: "te", Value: "trailers"},
		} {
			_ = g.encoder.WriteField(field)
		}
		_ = g.framer.WriteHeaders(http2.HeadersFrameParam{StreamID: g.nextStream, BlockFragment: g.headers.Bytes(), EndHeaders: true})
		_ = g.framer.WriteData(g.nextStream, true, body)
		g.responses[g.nextStream] = new(grpcResponse)
		g.nextStream += 2 // A client's streams have odd numbers.
	}
	return len(calls), g.flush()
}

func (g *grpcLayer) flush() error {
	_, err := g.out.WriteTo(g.socket)
	return err
}

func (g *grpcLayer) Read(p []byte) (int, error) {
	for g.ready.Len() == 0 {
		g.in.Grow(16 << 10)
		free := g.in.AvailableBuffer()
		n, err := g.socket.Read(free[:cap(free)])
		if err != nil {
			return 0, err
		}
		g.in.Write(free[:n])
		for g.hasWholeFrame() {
			if err := g.handleFrame(); err != nil {
				return 0, err
			}
		}
	}
	return g.ready.Read(p)
}

func (g *grpcLayer) hasWholeFrame() bool {
	in := g.in.Bytes()
	return len(in) >= frameHeaderLen && len(in) >= frameHeaderLen+int(binary.BigEndian.Uint32(in)>>8)
}

// handleFrame reads one frame. What it has to answer goes out with the next call.
func (g *grpcLayer) handleFrame() error {
	frame, err := g.framer.ReadFrame()
	if err != nil {
		return err
	}
	response := g.responses[frame.Header().StreamID]
	switch f := frame.(type) {
	case *http2.DataFrame:
		if response != nil {
			response.body = append(response.body, f.Data()...)
		}
	case *http2.MetaHeadersFrame:
		if response != nil && f.StreamEnded() {
			return g.complete(response, f.Fields)
		}
	case *http2.SettingsFrame:
		if !f.IsAck() {
			return g.framer.WriteSettingsAck()
		}
	case *http2.PingFrame:
		return g.framer.WritePing(true, f.Data)
	case *http2.RSTStreamFrame:
		if response != nil && !response.complete {
			return fmt.Errorf("the server reset a call: %v", f.ErrCode)
		}
	case *http2.GoAwayFrame:
		return fmt.Errorf("the server ended the connection: %v %q", f.ErrCode, f.DebugData())
	}
	return nil
}

// complete ends a call, and makes the responses ready that no earlier call holds up.
func (g *grpcLayer) complete(response *grpcResponse, trailers []hpack.HeaderField) error {
	if len(response.body) == 0 { // A call that fails has only trailers.
		return fmt.Errorf("a call failed: %v", trailers)
	}
	response.complete = true
	for {
		oldest := g.responses[g.oldestStream]
		if oldest == nil || !oldest.complete {
			return nil
		}
		g.ready.Write(oldest.body)
		delete(g.responses, g.oldestStream)
		g.oldestStream += 2
	}
}

// A message is an encoded protocol buffer.
type message []byte

func (m message) withBytes(field protowire.Number, value []byte) message {
	return protowire.AppendBytes(protowire.AppendTag(m, field, protowire.BytesType), value)
}

func (m message) withNumber(field protowire.Number, value uint64) message {
	return protowire.AppendVarint(protowire.AppendTag(m, field, protowire.VarintType), value)
}

// find returns the encoded value of a field, or nil if m lacks it.
func (m message) find(field protowire.Number) []byte {
	for len(m) > 0 {
		number, _, fieldLen := protowire.ConsumeField(m)
		if fieldLen < 0 {
			return nil
		}
		if number == field {
			_, _, tagLen := protowire.ConsumeTag(m)
			return m[tagLen:fieldLen]
		}
		m = m[fieldLen:]
	}
	return nil
}

// bytes returns a field that holds bytes or a message, or nil if m lacks it.
func (m message) bytes(field protowire.Number) message {
	value, _ := protowire.ConsumeBytes(m.find(field))
	return value
}

// number returns a field that holds an integer, or zero if m lacks it.
func (m message) number(field protowire.Number) uint64 {
	value, _ := protowire.ConsumeVarint(m.find(field))
	return value
}
