package demand

import (
	"strconv"
	"strings"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

// request holds the demands of a flavor and an image, each of which is valid by itself. err records the first
// conflict between them.
type request struct {
	flavor            cloud.Flavor
	specs, properties map[string]string
	err               error
}

// newRequest leaves out the demands that Check refuses, so that a server that was created with such a demand
// can still be resized.
func newRequest(flavor cloud.Flavor, properties map[string]string) *request {
	r := &request{flavor: flavor}
	r.specs, _ = split(ExtraSpec, flavor.ExtraSpecs)
	r.properties, _ = split(ImageProperty, properties)
	return r
}

func (r *request) refuse(format string, args ...any) {
	if r.err == nil {
		r.err = fault.New(fault.Invalid, format, args...)
	}
}

func (r *request) spec(key string) string     { return strings.ToLower(r.specs[key]) }
func (r *request) property(key string) string { return strings.ToLower(r.properties[key]) }

// propertyFor returns the image property that corresponds to an extra spec.
func propertyFor(spec string) string { return strings.Replace(spec, ":", "_", 1) }

// agreed returns the value that the flavor or the image gives. It records a conflict if they give different
// ones.
func (r *request) agreed(spec string) string {
	ofFlavor, ofImage := r.spec(spec), r.property(propertyFor(spec))
	if ofFlavor == "" {
		return ofImage
	}
	alike := ofImage == ofFlavor || isTrue(ofImage) && isTrue(ofFlavor) || isFalse(ofImage) && isFalse(ofFlavor)
	if ofImage != "" && !alike {
		r.refuse("The flavor's %s is %s, but the image's %s is %s.", spec, ofFlavor, propertyFor(spec), ofImage)
	}
	return ofFlavor
}

// number parses a value that the table has already checked. It returns 0 for "".
func number(text string) int {
	n, _ := strconv.Atoi(text)
	return n
}
