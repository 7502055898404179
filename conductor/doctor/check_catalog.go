package doctor

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/catalogdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/demand"
	"github.com/ferry/ferry/internal/fault"
)

// maxServersListed is how many servers are named for one set of unmet demands.
const maxServersListed = 20

// demands notes the demands that Ferry does not honour. It lists the flavors, aggregates and images that have
// one, and the servers of an earlier release that run without what they asked for.
func (chk *checker) demands(read *gorm.DB, ask demand.AskScheduler) error {
	flavors, flavorsErr := db.All[catalogdb.Flavor](read.Select("id", "name", "extra_specs").Order("id"))
	for _, f := range flavors {
		if keys := demand.Refused(demand.ExtraSpec, f.ExtraSpecs); len(keys) > 0 {
			chk.note("demand", "", "", "flavor %s is refused at a create or a resize, for %s", f.Name, joinKeys(keys)).
				advise("change or unset those extra specs; docs/demands.md has what is honoured")
		}
	}
	aggregates, aggregatesErr := db.All[catalogdb.Aggregate](read.Order("id"))
	for _, a := range aggregates {
		err := demand.Check(demand.AggregateKey, a.Metadata, ask)
		if fault.Is(err, fault.Invalid) {
			chk.note("demand", "", "", "aggregate %s: %v", a.Name, err).
				advise("unset that key, or change the scheduler's settings")
		}
	}
	imagesErr := db.Each(read.Where("properties <> 'null' AND properties <> '{}' AND visibility <> 'deleted'").
		Order("ordinal"), func(image *catalogdb.Image) bool {
		if keys := demand.Refused(demand.ImageProperty, image.Properties); len(keys) > 0 {
			chk.note("demand", "", "", "image %s (%s) is refused at a create, for %s", image.Name, image.ID, joinKeys(keys)).
				advise("change or unset those properties; docs/demands.md has what is honoured")
		}
		return true
	})
	return cmp.Or(flavorsErr, aggregatesErr, imagesErr, chk.unmetDemands(read))
}

func joinKeys(keys []string) string {
	return strings.Join(keys[:min(len(keys), 12)], ", ") + map[bool]string{true: " and more"}[len(keys) > 12]
}

func (chk *checker) unmetDemands(read *gorm.DB) error {
	var withDemands []serverdb.Server
	for _, server := range chk.servers {
		if server.VMState != cloud.Deleted && (len(server.Flavor.ExtraSpecs) > 0 || server.Image.PropertySet != "") {
			withDemands = append(withDemands, server)
		}
	}
	// Sorting by property set lets each set be read only once.
	slices.SortFunc(withDemands, func(a, b serverdb.Server) int {
		return cmp.Or(cmp.Compare(a.Image.PropertySet, b.Image.PropertySet), cmp.Compare(a.ID, b.ID))
	})
	var set string
	var properties map[string]string
	counts := map[string]int{}
	for batch := range slices.Chunk(withDemands, 500) {
		hardware, err := serverdb.HardwareOf(read, batch...)
		for _, server := range batch {
			if server.Image.PropertySet != set && err == nil {
				set = server.Image.PropertySet
				properties, err = serverdb.Properties(read, set, nil)
			}
			if err != nil {
				return err
			}
			keys := joinKeys(demand.Unmet(server.Flavor, properties, hardware[server.ID]))
			counts[keys]++
			if keys != "" && counts[keys] <= maxServersListed {
				chk.note("demand", server.Host, server.ID, "runs without what its flavor or its image asks for by %s", keys).
					advise("it starts and moves as it is; tell its owner")
			}
		}
	}
	for _, keys := range slices.Sorted(maps.Keys(counts)) {
		more := counts[keys] - maxServersListed
		if more > 0 && keys != "" {
			chk.note("demand", "", "", "%d more servers run without what is asked for by %s", more, keys)
		}
	}
	return nil
}

// ownerless notes what belongs to a project that the built-in identity service does not have.
func (chk *checker) ownerless(read *gorm.DB) error {
	const gone = "project_id NOT IN (SELECT id FROM projects)"
	for _, kind := range []struct {
		what, remedy string
		query        *gorm.DB
	}{
		{"owns the image", "delete the image, or give it to another project",
			read.Table("images").Select("project_id, id AS name").Where("visibility NOT IN ('deleted', 'glance')")},
		{"has access to the flavor", "run `openstack flavor unset --project`",
			read.Table("flavor_grants").Select("project_id, name").Joins("JOIN flavors ON flavors.ordinal = flavor_ordinal")},
		{"owns the server group", "delete the group", read.Table("server_groups").Select("project_id, id AS name")},
	} {
		found, err := db.All[struct{ ProjectID, Name string }](kind.query.Where(gone).Order("project_id, name"))
		if err != nil {
			return err
		}
		for _, f := range found {
			chk.note("project", "", "", "project %s does not exist, but %s %s", f.ProjectID, kind.what, f.Name).
				advise(kind.remedy)
		}
	}
	return nil
}
