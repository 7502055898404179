package wire

// NetworkQueue is served by the one conductor that writes to OVN.
const NetworkQueue = "ferry.network"

// NetworksChanged tells that conductor to read the changes that the database lists.
const NetworksChanged Method[None, None] = "networks_changed"
