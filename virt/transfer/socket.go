package transfer

import (
	"bufio"
	"net"
)

// socketBuffer is the size of the buffers under TLS. They save most of the system calls, since TLS reads and
// writes one 16 KiB record at a time.
const socketBuffer = 256 << 10

type bufferedReadConn struct {
	net.Conn
	buffer *bufio.Reader
}

func newBufferedReadConn(conn net.Conn) net.Conn {
	return bufferedReadConn{conn, bufio.NewReaderSize(conn, socketBuffer)}
}

func (c bufferedReadConn) Read(p []byte) (int, error) { return c.buffer.Read(p) }

// bufferedWriteConn counts the bytes written, and buffers them once startBuffering has been called.
type bufferedWriteConn struct {
	net.Conn
	buffer  *bufio.Writer
	written int64
}

func (c *bufferedWriteConn) startBuffering() { c.buffer = bufio.NewWriterSize(c.Conn, socketBuffer) }

func (c *bufferedWriteConn) Write(p []byte) (int, error) {
	c.written += int64(len(p))
	if c.buffer == nil {
		return c.Conn.Write(p)
	}
	return c.buffer.Write(p)
}
