// Ferry is a compute controller that resizes and cold-migrates virtual machines.
package main

import "github.com/ferry/ferry/cli"

func main() { cli.Main() }
