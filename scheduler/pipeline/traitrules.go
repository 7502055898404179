package pipeline

import (
	"slices"
	"strings"

	"github.com/ferry/ferry/internal/cloud/hosttrait"
)

// explicitKinds are the kinds of trait that a flavor or an image asks for explicitly. The server's owner is
// told which of these a host lacks.
var explicitKinds = []hosttrait.Kind{hosttrait.Feature, hosttrait.Input, hosttrait.TPM, hosttrait.Video}

func offerCheck(f *Fleet, needs []hosttrait.Trait, summary string) check {
	return check{
		keep: f.byAttribute(offersAttribute, func(e *entry) bool {
			return len(hosttrait.Missing(needs, e.Facts.Offers)) == 0
		}),
		summary: summary,
		reason:  func(e *entry) string { return hosttrait.DescribeMissing(hosttrait.Missing(needs, e.Facts.Offers)) },
	}
}

func hardwareRule(f *Fleet, r *Request) (checks []check) {
	var others []hosttrait.Trait
	for i, need := range r.Traits {
		kind := need.Kind()
		if slices.Contains(explicitKinds, kind) || need == hosttrait.SecureBootFirmware {
			checks = append(checks, offerCheck(f, r.Traits[i:i+1], hosttrait.DescribeMissing(r.Traits[i:i+1])))
		} else if kind != hosttrait.Placement {
			others = append(others, need)
		}
	}
	if len(r.InUse) > 0 {
		lost := func(e *entry) []hosttrait.Trait {
			return hosttrait.CPU.All(slices.DeleteFunc(slices.Clone(e.Facts.Withdrawn), func(name string) bool {
				return !slices.Contains(r.InUse, name)
			}))
		}
		checks = append(checks, check{
			keep:    f.byAttribute(offersAttribute, func(e *entry) bool { return len(lost(e)) == 0 }),
			summary: "lacks a processor feature that the running guest uses",
			reason:  func(e *entry) string { return hosttrait.DescribeMissing(lost(e)) + ", which the running guest uses" },
		})
	}
	if len(others) > 0 {
		checks = append(checks, offerCheck(f, others, "lacks hardware or a network that the server needs"))
	}
	return checks
}

func traitsRule(f *Fleet, r *Request) (checks []check) {
	for i, need := range r.Traits {
		if need.Kind() == hosttrait.Placement {
			checks = append(checks, offerCheck(f, r.Traits[i:i+1], hosttrait.DescribeMissing(r.Traits[i:i+1])))
		}
	}
	for _, trait := range r.Forbidden {
		checks = append(checks, check{
			keep:    f.byAttribute(offersAttribute, func(e *entry) bool { return !slices.Contains(e.Facts.Offers, trait) }),
			summary: "has the forbidden " + strings.Replace(string(trait), ":", " ", 1),
		})
	}
	if !f.isolating {
		return checks
	}
	return append(checks, check{
		keep: f.byAttribute(metadataAttribute, func(e *entry) bool {
			return len(hosttrait.Missing(e.requiredTraits, r.Traits)) == 0
		}),
		summary: "is kept for servers that require a trait",
		reason: func(e *entry) string {
			return "is kept for certain servers, and this one " +
				hosttrait.DescribeMissing(hosttrait.Missing(e.requiredTraits, r.Traits))
		},
	})
}
