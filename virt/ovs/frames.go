package ovs

import (
	"encoding/binary"
	"slices"

	"golang.org/x/sys/unix"
)

const hopLimit = 64

// frame is an Ethernet frame of the connection that carries no data. Connection tracking checks its checksums.
func (c Connection) frame() []byte {
	protocol, segment, checksumAt := byte(unix.IPPROTO_TCP), make([]byte, 20), 16
	if c.UDP {
		protocol, segment, checksumAt = unix.IPPROTO_UDP, make([]byte, 8), 6
		segment[5] = byte(len(segment))
	} else {
		// The sequence numbers are 1, the header has five words, the flag is ACK, and the window is wide open.
		segment[7], segment[11], segment[12], segment[13], segment[14] = 1, 1, 5<<4, 0x10, 0xff
	}
	binary.BigEndian.PutUint16(segment, c.From.Port())
	binary.BigEndian.PutUint16(segment[2:], c.To.Port())
	ends, length := slices.Concat(c.From.Addr().AsSlice(), c.To.Addr().AsSlice()), byte(len(segment))
	binary.BigEndian.PutUint16(segment[checksumAt:],
		checksum(slices.Concat(ends, []byte{0, protocol, 0, length}, segment)))

	etherType, header := uint16(unix.ETH_P_IPV6), slices.Concat([]byte{6 << 4, 0, 0, 0, 0, length, protocol, hopLimit},
		ends)
	if c.From.Addr().Is4() {
		etherType, header = unix.ETH_P_IP, slices.Concat([]byte{
			4<<4 | 5, 0, 0, 20 + length, 0, 0, 0, 0, hopLimit, protocol, 0, 0,
		}, ends)
		binary.BigEndian.PutUint16(header[10:], checksum(header))
	}
	return slices.Concat(binary.BigEndian.AppendUint16(make([]byte, 12), etherType), header, segment)
}

// checksum is that of RFC 1071, for an even number of bytes. It is never 0, which in UDP would mean that there is none.
func checksum(data []byte) uint16 {
	var sum uint32
	for word := range slices.Chunk(data, 2) {
		sum += uint32(binary.BigEndian.Uint16(word))
	}
	return ^uint16(sum % 0xffff)
}
