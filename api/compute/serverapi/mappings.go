package serverapi

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/ferry/ferry/api/compute/nova"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

const mappingsField = "block_device_mapping_v2"

// legacyMapping has the keys of the first form of a block device mapping, which the second form has too.
type legacyMapping struct {
	Device              *string    `json:"device_name" is:"max=255"`
	VolumeID            *string    `json:"volume_id" is:"max=255"`
	SnapshotID          *string    `json:"snapshot_id" is:"max=255"`
	Size                *rest.Text `json:"volume_size"`
	DeleteOnTermination *rest.Bool `json:"delete_on_termination"`
	// NoDevice takes away the image's mapping for Device.
	NoDevice       *rest.Bool      `json:"no_device"`
	VirtualName    *string         `json:"virtual_name" is:"max=255"`
	ConnectionInfo json.RawMessage `json:"connection_info" lacks:"volumes that are not its own"`
}

// mapping is a block device mapping, from a request or from an image.
type mapping struct {
	legacyMapping
	Source      *string    `json:"source_type" is:"max=255"`
	Destination *string    `json:"destination_type" is:"max=255"`
	UUID        *string    `json:"uuid" is:"max=255"`
	ImageID     *string    `json:"image_id" is:"max=255"`
	BootIndex   *rest.Text `json:"boot_index"`
	Bus         *string    `json:"disk_bus" is:"max=255"`
	DeviceType  *string    `json:"device_type" is:"max=255"`
	Format      *string    `json:"guest_format" is:"max=255"`
	Tag         *string    `json:"tag" from:"32" is:"max=60"`
	VolumeType  *string    `json:"volume_type" from:"67" is:"max=255"`
}

func orZero[T any](pointer *T) T { return *cmp.Or(pointer, new(T)) }

// target is the device's name without /dev/.
func (m legacyMapping) target() string { return strings.TrimPrefix(orZero(m.Device), "/dev/") }

// upgraded returns the mapping in the second form. In the first, the device's name says which disk boots.
func (m legacyMapping) upgraded() mapping {
	upgraded := mapping{legacyMapping: m, Source: new("blank")}
	if orZero(m.SnapshotID) != "" {
		upgraded.Source = new("snapshot")
	} else if orZero(m.VolumeID) != "" {
		upgraded.Source = new("volume")
	}
	if slices.Contains([]string{"vda", "sda", "hda"}, m.target()) {
		upgraded.BootIndex = new(rest.Text("0"))
	}
	return upgraded
}

// bootIndex is math.MaxInt for a device that has no place in the boot order.
func (m mapping) bootIndex() (int, error) {
	index, err := strconv.Atoi(cmp.Or(string(orZero(m.BootIndex)), "-1"))
	if err != nil {
		return 0, errors.New("boot_index must be a whole number")
	} else if index < 0 {
		return math.MaxInt, nil
	}
	return index, nil
}

func (m mapping) boots() bool {
	index, err := m.bootIndex()
	return err == nil && index == 0
}

func (m mapping) sourceID() string {
	ids := map[string]*string{"volume": m.VolumeID, "snapshot": m.SnapshotID, "image": m.ImageID}
	return cmp.Or(orZero(m.UUID), orZero(ids[orZero(m.Source)]))
}

// isLocal reports whether the mapping asks for a disk that is no volume.
func (m mapping) isLocal() bool {
	source, destination := orZero(m.Source), orZero(m.Destination)
	return destination == "local" || destination == "" && (source == "image" || source == "blank")
}

// checkLocal allows only what clients add by themselves: the server's image as its boot disk.
func (m mapping) checkLocal(imageID string) error {
	switch {
	case orZero(m.Source) != "image":
		return errors.New("local disks beyond the flavor's are not supported: ask for the destination_type volume")
	case m.sourceID() != imageID:
		return errors.New("an image with the destination_type local must be the one that imageRef names")
	case orZero(m.Bus)+orZero(m.Tag)+orZero(m.VolumeType) != "" || cmp.Or(orZero(m.Size), "0") != "0" ||
		cmp.Or(orZero(m.DeviceType), "disk") != "disk" || m.BootIndex != nil && !m.boots():
		return errors.New("disk_bus, device_type, tag, volume_size, volume_type and a boot_index other than 0 are " +
			"not supported here: the image and the flavor decide the boot disk")
	}
	return nil
}

// volume describes the volume that the mapping asks for.
func (m mapping) volume() (device wire.BlockDevice, err error) {
	device = wire.BlockDevice{
		Boot: m.boots(), Type: orZero(m.VolumeType), Bus: orZero(m.Bus), Tag: orZero(m.Tag),
		DeleteOnTermination: bool(orZero(m.DeleteOnTermination)),
	}
	if m.target() != "" {
		device.Device = "/dev/" + m.target()
	}
	device.SizeGiB, err = strconv.ParseInt(cmp.Or(string(orZero(m.Size)), "0"), 10, 64)
	source, id := orZero(m.Source), m.sourceID()
	into := map[string]*string{"volume": &device.VolumeID, "snapshot": &device.SnapshotID, "image": &device.Image.ID}
	switch {
	case err != nil || device.SizeGiB < 0 || device.SizeGiB > cloud.MaxVolumeGiB:
		return device, fmt.Errorf("volume_size must be a whole number of GiB, at most %d", cloud.MaxVolumeGiB)
	case into[source] == nil && source != "blank":
		return device, errors.New("source_type must be volume, snapshot, image or blank")
	case cmp.Or(orZero(m.Destination), "volume") != "volume":
		return device, errors.New("destination_type must be volume or local")
	case (source == "blank") != (id == ""):
		return device, errors.New("uuid is required, except with the source_type blank, which takes none")
	case device.SizeGiB == 0 && (source == "image" || source == "blank"):
		return device, fmt.Errorf("volume_size is required with the source_type %s", source)
	case source == "volume" && device.Type != "":
		return device, errors.New("volume_type is for a new volume, and an existing one keeps its own")
	case cmp.Or(orZero(m.DeviceType), "disk") != "disk":
		return device, errors.New("the only device_type that is supported for a volume is disk")
	case orZero(m.Format)+orZero(m.VirtualName) != "":
		return device, errors.New("guest_format and virtual_name are not supported: a volume is never formatted")
	case strings.ContainsAny(device.Tag, "/,"):
		return device, errors.New("tag may hold no slash and no comma")
	case source != "blank":
		*into[source] = id
	}
	return device, nil
}

// mappings returns the request's own mappings, from either form.
func (s *newServer) mappings() ([]mapping, error) {
	if len(s.LegacyMappings) == 0 {
		return s.Mappings, nil
	} else if len(s.Mappings) > 0 {
		return nil, rest.Invalid("block_device_mapping", "it cannot be given together with "+mappingsField)
	}
	return rest.Map(s.LegacyMappings, func(m *legacyMapping) mapping { return m.upgraded() }), nil
}

// mappingsOf returns those of an image's mappings that the request does not replace with its own.
func mappingsOf(image cloud.Image, requested []mapping) (mappings []mapping, err error) {
	if json.Unmarshal([]byte(cmp.Or(image.Mappings(), "[]")), &mappings) != nil {
		return nil, fault.New(fault.Invalid, "The property %s of image %s is not a list of block device mappings.",
			cloud.MappingsProperty, image.ID)
	}
	for i, m := range mappings {
		if m.Source == nil {
			mappings[i] = m.upgraded()
		}
	}
	mappings = slices.DeleteFunc(mappings, func(m mapping) bool {
		return slices.ContainsFunc(requested, func(own mapping) bool {
			return own.boots() && m.boots() && !own.isLocal() || own.target() != "" && own.target() == m.target()
		})
	})
	for i := range mappings {
		// The names were those in another server, whose flavor may have had other disks.
		mappings[i].Device = nil
	}
	return mappings, nil
}

// volumesOf lists the volumes that a request and its image ask for, in their boot order.
func volumesOf(requested []mapping, image cloud.Image) (volumes []wire.BlockDevice, err error) {
	inherited, err := mappingsOf(image, requested)
	if err != nil {
		return nil, err
	}
	type placed struct {
		wire.BlockDevice
		index int
	}
	var found []placed
	taken := map[int]bool{}
	for i, m := range slices.Concat(requested, inherited) {
		// Clients add the image as the boot disk even if its own mappings boot from a volume.
		counts := !m.isLocal() || !slices.ContainsFunc(inherited, mapping.boots)
		index, err := m.bootIndex()
		switch {
		case bool(orZero(m.NoDevice)):
			continue
		case err != nil:
		case counts && index != math.MaxInt && taken[index]:
			err = fmt.Errorf("two devices have the boot_index %d", index)
		case m.isLocal():
			err = m.checkLocal(image.ID)
		default:
			found = append(found, placed{index: index})
			found[len(found)-1].BlockDevice, err = m.volume()
		}
		if err != nil && i >= len(requested) {
			return nil, fault.New(fault.Invalid, "The property %s of image %s is refused: %v.",
				cloud.MappingsProperty, image.ID, err)
		} else if err != nil {
			return nil, rest.Invalid(fmt.Sprintf("%s.%d", mappingsField, i), err.Error())
		}
		taken[index] = taken[index] || counts
	}
	if len(found) > vm.MaxVolumes {
		return nil, rest.Invalid(mappingsField, fmt.Sprintf("a server may have at most %d volumes", vm.MaxVolumes))
	}
	slices.SortStableFunc(found, func(a, b placed) int { return cmp.Compare(a.index, b.index) })
	return rest.Map(found, func(p *placed) wire.BlockDevice { return p.BlockDevice }), nil
}

// addDisks looks up the image of a new server, and adds its volumes.
func (a *api) addDisks(r *nova.Request, s *newServer, message *wire.NewServer) error {
	requested, err := s.mappings()
	if err == nil && s.ImageRef != "" {
		message.Image, err = a.Images.Resolve(r.Context(), r.Caller, r.Token(), nova.IDOf(s.ImageRef))
	}
	if err == nil {
		message.Volumes, err = volumesOf(requested, message.Image)
	}
	if err != nil {
		return err
	} else if s.ImageRef == "" && message.BootDevice() == nil {
		return rest.Invalid("imageRef", "it is required, unless a volume has the boot_index 0")
	}
	for i, device := range message.Volumes {
		if device.VolumeID != "" && message.MaxCount > 1 {
			return rest.Invalid(mappingsField, "several servers cannot share one volume")
		} else if device.Image.ID == "" {
			continue
		}
		message.Volumes[i].Image, err = a.Images.Resolve(r.Context(), r.Caller, r.Token(), device.Image.ID)
		if err != nil {
			return err
		}
	}
	return nil
}
