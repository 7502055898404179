package serve

// ballast makes the heap look larger to the garbage collector. A controller's own heap is only a few MiB, so
// collections would otherwise run many times a second. The ballast is never touched, so it takes no physical
// memory.
var ballast []byte

func allocateBallast() {
	if ballast == nil {
		ballast = make([]byte, 6<<20)
	}
}
