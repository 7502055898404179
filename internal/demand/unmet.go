package demand

import (
	"reflect"
	"slices"

	"github.com/ferry/ferry/internal/cloud"
)

// Unmet lists the keys of a server's flavor and image that it is without, because an earlier release ignored them.
func Unmet(flavor cloud.Flavor, properties map[string]string, has cloud.Hardware) []string {
	r := newRequest(flavor, properties)
	wanted := r.hardware()
	extras, extrasErr := Extras(flavor, properties, has)
	without := map[record]bool{
		inExtras: extrasErr != nil || !reflect.DeepEqual(extras, flavor.Extras),
		inHardware: r.err != nil || wanted.TPM != cloud.TPM{} && wanted.TPM != has.TPM || wanted.Video != has.Video ||
			wanted.InputBus != has.InputBus || wanted.SecureBoot == cloud.SecureBootRequired && has.SecureBoot != wanted.SecureBoot,
	}
	keys := slices.Concat(Refused(ExtraSpec, flavor.ExtraSpecs), Refused(ImageProperty, properties))
	for place, pairs := range map[Place]map[string]string{ExtraSpec: r.specs, ImageProperty: r.properties} {
		for key := range pairs {
			if without[find(place, key).storedIn] {
				keys = append(keys, key)
			}
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}
