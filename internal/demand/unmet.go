package demand

import (
	"reflect"
	"slices"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
)

// Unmet lists the keys of a server's flavor and image that have no effect on the server, because the release
// that created it ignored them.
func Unmet(flavor cloud.Flavor, properties map[string]string, has vm.Hardware) []string {
	r := newRequest(flavor, properties)
	wanted := r.hardware()
	extras, extrasErr := Extras(flavor, properties, has)
	unmet := map[storage]bool{
		inExtras: extrasErr != nil || !reflect.DeepEqual(extras, flavor.Extras),
		inHardware: r.err != nil || wanted.TPM != vm.TPM{} && wanted.TPM != has.TPM || wanted.Video != has.Video ||
			wanted.InputBus != has.InputBus ||
			wanted.SecureBoot == vm.SecureBootRequired && has.SecureBoot != wanted.SecureBoot,
	}
	keys := slices.Concat(Refused(ExtraSpec, flavor.ExtraSpecs), Refused(ImageProperty, properties))
	for place, pairs := range map[Source]map[string]string{ExtraSpec: r.specs, ImageProperty: r.properties} {
		for key := range pairs {
			if unmet[find(place, key).storedIn] {
				keys = append(keys, key)
			}
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}
