package transfer

import (
	"bufio"
	"net"
)

// TLS reads and writes a 16 KiB record at a time. These buffers under it spare most of the system calls.
const socketBuffer = 256 << 10

type readAhead struct {
	net.Conn
	buffer *bufio.Reader
}

func newReadAhead(conn net.Conn) net.Conn {
	return readAhead{conn, bufio.NewReaderSize(conn, socketBuffer)}
}

func (c readAhead) Read(p []byte) (int, error) { return c.buffer.Read(p) }

// writeBehind holds writes back from when hold is called, and counts them all.
type writeBehind struct {
	net.Conn
	buffer  *bufio.Writer
	written int64
}

func (c *writeBehind) hold() { c.buffer = bufio.NewWriterSize(c.Conn, socketBuffer) }

func (c *writeBehind) Write(p []byte) (int, error) {
	c.written += int64(len(p))
	if c.buffer == nil {
		return c.Conn.Write(p)
	}
	return c.buffer.Write(p)
}
