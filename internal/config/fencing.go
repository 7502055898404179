package config

// Fencing is the [fencing] section.
type Fencing struct{}

func defaultFencing() Fencing { return Fencing{} }

func (Fencing) validate() error { return nil }
