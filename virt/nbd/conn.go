package nbd

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"

	"github.com/ferry/ferry/internal/unixsocket"
)

const (
	magicHello   = 0x4e42444d41474943
	magicOption  = 0x49484156454f5054
	magicRequest = 0x25609513
	magicSimple  = 0x67446698
	magicChunk   = 0x668e33ef

	fixedNewstyle = 1 << 0
	noZeroes      = 1 << 1

	optionGo         = 7
	optionStructured = 8
	optionSetContext = 10

	replyAck     = 1
	replyInfo    = 3
	replyContext = 4
	replyError   = 1 << 31

	commandRead   = 0
	commandWrite  = 1
	commandFlush  = 3
	commandZero   = 6
	commandStatus = 7

	chunkLast   = 1 << 0
	chunkData   = 1
	chunkHole   = 2
	chunkStatus = 5
	chunkError  = 1 << 15

	// maxMessage bounds whatever is not a disk's data.
	maxMessage = 1 << 22
)

var be = binary.BigEndian

// conn carries one request at a time.
type conn struct {
	net.Conn
	size int64
}

type request struct {
	command        uint16
	offset, length int64
	data           []byte
	// runs is the answer to commandStatus, and filled counts the bytes that a read has got.
	runs   []run
	filled int64
}

type run struct{ Length, Flags uint32 }

// dial returns a connection that is closed when ctx ends.
func dial(ctx context.Context, address Address) (*conn, error) {
	link, err := unixsocket.Dial(ctx, address.Socket)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = link.Close() })
	c := &conn{Conn: link}
	if err := c.negotiate(address); err != nil {
		return nil, errors.Join(fmt.Errorf("open the export %q: %w", address.Export, err), link.Close())
	}
	return c, nil
}

func appendText(to []byte, text string) []byte {
	return append(be.AppendUint32(to, uint32(len(text))), text...)
}

func (c *conn) negotiate(address Address) error {
	var hello struct {
		Magic, Style uint64
		Flags        uint16
	}
	if err := binary.Read(c, be, &hello); err != nil {
		return err
	} else if hello.Magic != magicHello || hello.Style != magicOption {
		return errors.New("the server does not speak NBD")
	}
	if err := binary.Write(c, be, uint32(fixedNewstyle|noZeroes)); err != nil {
		return err
	}
	if _, err := c.ask(optionStructured, nil, 0); err != nil {
		return err
	}
	name := appendText(nil, address.Export)
	contexts, err := c.ask(optionSetContext, appendText(be.AppendUint32(name, 1), address.Context), replyContext)
	if err != nil || len(contexts) != 1 {
		return cmp.Or(err, fmt.Errorf("it does not offer %s", address.Context))
	}
	infos, err := c.ask(optionGo, be.AppendUint16(name, 0), replyInfo)
	for _, info := range infos {
		if len(info) == 12 && be.Uint16(info) == 0 {
			c.size = int64(be.Uint64(info[2:]))
		}
	}
	return err
}

// ask sends an option, and returns the bodies of its replies of one kind.
func (c *conn) ask(option uint32, body []byte, kind uint32) (bodies [][]byte, err error) {
	_, err = c.Write(appendText(be.AppendUint32(be.AppendUint64(nil, magicOption), option), string(body)))
	for err == nil {
		var reply struct {
			Magic                uint64
			Option, Kind, Length uint32
		}
		if err := binary.Read(c, be, &reply); err != nil {
			return nil, err
		}
		body, err = c.readMessage(reply.Length)
		switch {
		case err != nil:
		case reply.Kind == replyAck:
			return bodies, nil
		case reply.Kind&replyError != 0:
			err = fmt.Errorf("the server refused: %s", body)
		case reply.Kind == kind:
			bodies = append(bodies, body)
		}
	}
	return nil, err
}

func (c *conn) readMessage(length uint32) ([]byte, error) {
	if length > maxMessage {
		return nil, fmt.Errorf("a message of %d bytes was not expected", length)
	}
	message := make([]byte, length)
	_, err := io.ReadFull(c, message)
	return message, err
}

func (c *conn) do(r *request) error {
	header, err := binary.Append(nil, be, struct {
		Magic          uint32
		Flags, Command uint16
		Cookie, Offset int64
		Length         uint32
	}{Magic: magicRequest, Command: r.command, Offset: r.offset, Length: uint32(r.length)})
	message := net.Buffers{header}
	if r.command == commandWrite {
		message = append(message, r.data)
	}
	if err == nil {
		_, err = message.WriteTo(c.Conn)
	}
	for last := false; !last && err == nil; {
		last, err = c.readReply(r)
	}
	if err == nil && r.command == commandRead && r.filled != r.length {
		return fmt.Errorf("the server sent %d of %d bytes", r.filled, r.length)
	}
	return err
}

// readReply reads a simple reply, or one chunk of a structured one.
func (c *conn) readReply(r *request) (last bool, err error) {
	var header [20]byte
	if _, err := io.ReadFull(c, header[:16]); err != nil {
		return false, err
	}
	switch magic, code := be.Uint32(header[:]), be.Uint32(header[4:]); {
	case magic == magicSimple && code != 0:
		return true, syscall.Errno(code)
	case magic == magicSimple:
		return true, nil
	case magic != magicChunk:
		return false, errors.New("the server's reply is damaged")
	}
	if _, err := io.ReadFull(c, header[16:]); err != nil {
		return false, err
	}
	return be.Uint16(header[4:])&chunkLast != 0, c.readChunk(r, be.Uint16(header[6:]), be.Uint32(header[16:]))
}

func (c *conn) readChunk(r *request, kind uint16, length uint32) error {
	fields := length
	if kind == chunkData {
		fields = min(length, 8)
	}
	body, err := c.readMessage(fields)
	var part []byte
	switch {
	case err != nil, length == 0:
	case kind&chunkError != 0 && length >= 6:
		err = fmt.Errorf("%w: %s", syscall.Errno(be.Uint32(body)), body[6:min(6+int(be.Uint16(body[4:])), len(body))])
	case kind == chunkData && length > 8:
		if part, err = r.claim(be.Uint64(body), length-8); err == nil {
			_, err = io.ReadFull(c, part)
		}
	case kind == chunkHole && length == 12:
		part, err = r.claim(be.Uint64(body), be.Uint32(body[8:]))
		clear(part)
	case kind == chunkStatus && length >= 12:
		r.runs = make([]run, (length-4)/8)
		_, err = binary.Decode(body[4:], be, r.runs)
	default:
		err = fmt.Errorf("a reply of type %d was not expected", kind)
	}
	return err
}

// claim returns the part of a read's buffer that a chunk fills.
func (r *request) claim(offset uint64, length uint32) ([]byte, error) {
	at := int64(offset) - r.offset
	if r.command != commandRead || at < 0 || at > r.length-int64(length) {
		return nil, errors.New("the server sent data that was not asked for")
	}
	r.filled += int64(length)
	return r.data[at : at+int64(length)], nil
}
