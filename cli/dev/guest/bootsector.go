package guest

// firstSector is the code that the BIOS starts. It writes the BIOS's memory at 0xE0000 back unchanged, and then
// starts the second sector as the BIOS would have.
//
// The write makes an emulating QEMU drop the code that it has translated there, which the BIOS ran only once. The
// BIOS's stack now lies in those pages, so QEMU would otherwise look through that code, under a spin lock, at each
// push. On a busy machine that takes a quarter of a boot.
var firstSector = []byte{
	0xfa,             // cli
	0xfc,             // cld
	0x68, 0x00, 0xe0, // push 0xe000
	0x1f,       // pop ds
	0x1e, 0x07, // push ds; pop es
	0x31, 0xf6, // xor si, si
	0x31, 0xff, // xor di, di
	0xb9, 0x00, 0x40, // mov cx, 0x4000
	0x66, 0xf3, 0xa5, // rep movsd
	0x51, 0x1f, // push cx; pop ds
	0x51, 0x07, // push cx; pop es
	0xfb,             // sti
	0xb8, 0x01, 0x02, // mov ax, 0x0201 (read one sector)
	0xbb, 0x00, 0x7c, // mov bx, 0x7c00 (over this code)
	0xb1, 0x02, // mov cl, 2
	0xb6, 0x00, // mov dh, 0
	0x9c, 0x1e, 0x53, // pushf; push ds; push bx (so that the BIOS returns to what it has read)
	0xfa,                   // cli
	0xff, 0x2e, 0x4c, 0x00, // jmp far [0x4c] (the vector of int 0x13)
}
