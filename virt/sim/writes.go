package sim

import (
	"maps"
	"slices"

	"github.com/ferry/ferry/virt"
)

// Write has a guest add a block to its root disk. It returns false if the guest is not running.
func Write(driver virt.Driver, id, text string) (written bool, err error) {
	h := driver.Hypervisor.(*hypervisor)
	h.mu.Lock()
	defer h.mu.Unlock()
	d, err := load[domain](h.path(id))
	if err != nil || !d.executes() || d.Paused {
		return false, ignoreMissing(err)
	}
	_, err = d.write(text)
	return err == nil, err
}

// Written returns the texts of the blocks that a guest sees through a layer, in no order.
func Written(top string) ([]string, error) {
	disk, _, err := flatten(top)
	return slices.Collect(maps.Values(disk.Blocks)), err
}
