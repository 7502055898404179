package vm

// Images names the machine's volumes in Ceph.
func (m Machine) Images() (images []string) {
	for _, disk := range m.Hardware.Disks {
		if disk.IsRemote() {
			images = append(images, disk.Volume.Image)
		}
	}
	return images
}
