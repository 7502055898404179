package config

// Failover is the [failover] section.
type Failover struct{}

func defaultFailover() Failover { return Failover{} }

func (Failover) validate() error { return nil }
