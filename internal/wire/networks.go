package wire

// NetworkQueue is served by the one conductor that writes to OVN.
const NetworkQueue = "ferry.network"

// NetworksChanged tells that conductor to read the changes that the database lists.
const NetworksChanged Method[None, None] = "networks_changed"

// AwaitPorts is answered once OVN has the ports, given by their ids, as the database had them when it was sent.
const AwaitPorts Method[[]string, None] = "await_ports"
