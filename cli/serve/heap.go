package serve

// ballast is never touched, so it takes no memory. It lets a controller whose own heap is a few MiB make
// that much more garbage between collections, which would otherwise run many times a second.
var ballast []byte

func collectLessOften() {
	if ballast == nil {
		ballast = make([]byte, 6<<20)
	}
}
