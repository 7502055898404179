package backupstore

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
)

// A pack is a head and up to 64 blocks, and is never changed. The head has each block's SHA-256 in hex, and then zeros.
const (
	packBlocks = 64
	digestSize = 2 * sha256.Size
	headSize   = packBlocks * digestSize
)

// packRef is a map's record of a pack.
type packRef struct {
	Name   string `json:"name"`
	Blocks int    `json:"blocks"`
	// Size is that of the object, so that a listing shows one that was cut short.
	Size int64 `json:"size"`
	// Head is the SHA-256 of the head, and so stands for all the blocks.
	Head string `json:"head"`
}

type pack []byte

func packSize(blocks int) int { return headSize + blocks*blockSize }

func (p pack) blocks(slot, count int) []byte { return p[packSize(slot):packSize(slot+count)] }

func (p pack) digest(slot int) *blockDigest { return (*blockDigest)(p[slot*digestSize:]) }

type blockDigest [digestSize]byte

func digestOf(block []byte) (d blockDigest) {
	sum := sha256.Sum256(block)
	hex.Encode(d[:], sum[:])
	return d
}

// readHead returns a pack without its blocks.
func (c *session) readHead(ctx context.Context, folder string, ref packRef) (pack, error) {
	key := folder + "/" + ref.Name
	head, err := c.getStart(ctx, key, headSize, nil)
	if err == nil && (len(head) != headSize || digest(head) != ref.Head) {
		return nil, corrupt(key)
	}
	return head, err
}

// readPack checks the blocks of these spans, and no others.
func (c *session) readPack(ctx context.Context, key string, ref packRef, spans []span, b *buffers) (pack, error) {
	data, err := c.get(ctx, key, packSize(ref.Blocks), b)
	if err != nil {
		return nil, err
	}
	p := pack(data)
	if len(p) != packSize(ref.Blocks) || digest(p[:headSize]) != ref.Head {
		return nil, corrupt(key)
	}
	for _, s := range spans {
		for slot := s.Slot; slot < s.Slot+s.Count; slot++ {
			if digestOf(p.blocks(slot, 1)) != *p.digest(slot) {
				return nil, corrupt(key)
			}
		}
	}
	return p, nil
}
