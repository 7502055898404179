package neutron

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strconv"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/networks"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
)

// Standard is embedded in every view.
type Standard struct {
	ID          string   `json:"id"`
	Name        string   `json:"name"`
	Description string   `json:"description"`
	ProjectID   string   `json:"project_id"`
	TenantID    string   `json:"tenant_id"`
	Tags        []string `json:"tags"`
	Revision    int64    `json:"revision_number"`
	CreatedAt   string   `json:"created_at,omitempty"`
	UpdatedAt   string   `json:"updated_at,omitempty"`
}

// StandardOf renders the standard attributes.
func StandardOf(r *networkdb.Resource) Standard {
	view := Standard{
		ID: r.ID, Name: r.Name, Description: r.Description, ProjectID: r.ProjectID, TenantID: r.ProjectID,
		Tags: List(r.Tags), Revision: r.Revision,
	}
	if r.CreatedAt != nil {
		view.CreatedAt = rest.Seconds(*r.CreatedAt)
	}
	if r.UpdatedAt != nil {
		view.UpdatedAt = rest.Seconds(*r.UpdatedAt)
	}
	return view
}

// List makes a nil slice render as an empty list.
func List[T any](items []T) []T {
	if items == nil {
		return []T{}
	}
	return items
}

// OrNull makes a zero value render as null.
func OrNull[T comparable](value T) *T {
	if value == *new(T) {
		return nil
	}
	return &value
}

// New is embedded in the body that makes a resource.
type New struct {
	Name        string   `json:"name"        is:"max=255"`
	Description string   `json:"description" is:"max=255"`
	ProjectID   string   `json:"project_id"  is:"max=64"`
	TenantID    string   `json:"tenant_id"   is:"max=64"`
	Tags        []string `json:"tags"`
}

func (n New) standard() New { return n }

// resource checks the attributes, and returns them as a new row's.
func (n New) resource(a *API, r *rest.Request) (networkdb.Resource, error) {
	row := networkdb.NewResource(cmp.Or(n.ProjectID, n.TenantID, r.Caller.ProjectID))
	if n.TenantID != "" && n.TenantID != row.ProjectID {
		return row, rest.Invalid("tenant_id", "it must be the same as project_id")
	}
	tags, err := tagSet(n.Tags)
	row.Tags = tags
	return row, cmp.Or(err, Edit{&n.Name, &n.Description}.apply(&row), a.CheckProject(r, row.ProjectID))
}

// Edit is embedded in the body that changes a resource.
type Edit struct {
	Name        *string `json:"name"        is:"max=255"`
	Description *string `json:"description" is:"max=255"`
}

func (e Edit) apply(row *networkdb.Resource) error {
	row.Name, row.Description = *cmp.Or(e.Name, &row.Name), *cmp.Or(e.Description, &row.Description)
	return cmp.Or(cloud.CheckText("name", row.Name, cloud.MaxNameLength),
		cloud.CheckText("description", row.Description, cloud.MaxNameLength))
}

// Optional is an attribute whose absence differs from its zero value. It takes null if T is a pointer or a slice.
type Optional[T any] struct {
	Given bool
	Value T
}

// Wrapped implements rest.Wrapper.
func (*Optional[T]) Wrapped() reflect.Type { return reflect.TypeFor[T]() }

// UnmarshalJSON implements json.Unmarshaler.
func (o *Optional[T]) UnmarshalJSON(data []byte) error {
	o.Given = true
	return json.Unmarshal(data, &o.Value)
}

// Flag reads a boolean that may be absent.
func Flag(given *rest.Bool, otherwise bool) bool {
	if given == nil {
		return otherwise
	}
	return bool(*given)
}

// Address parses an attribute that is an IP address. The empty text gives the zero address.
func Address(field, text string) (netip.Addr, error) {
	ip, err := netip.ParseAddr(text)
	if text != "" && (err != nil || ip.Zone() != "" || ip.Is4In6()) {
		return netip.Addr{}, rest.Invalid(field, strconv.Quote(text)+" is not an IP address")
	}
	return ip, nil
}

// CIDR parses an attribute that is a range of addresses. It may have host bits set.
func CIDR(field, text string) (netip.Prefix, error) {
	prefix, err := netip.ParsePrefix(text)
	if err != nil || prefix.Addr().Is4In6() {
		return prefix, rest.Invalid(field, strconv.Quote(text)+" is not a range such as 10.0.0.0/24")
	}
	return prefix, nil
}

// FixedIP is an item of fixed_ips, in a request or in a view.
type FixedIP struct {
	SubnetID string `json:"subnet_id"`
	IP       string `json:"ip_address"`
}

// FixedIPs parses a list of fixed IPs. The result is nil only if the list is.
func FixedIPs(field string, given []FixedIP) (wanted []networks.FixedIP, err error) {
	if given == nil {
		return nil, nil
	}
	wanted = make([]networks.FixedIP, len(given))
	for i, item := range given {
		wanted[i].SubnetID = item.SubnetID
		if wanted[i].IP, err = Address(field, item.IP); err != nil {
			return nil, err
		}
	}
	return wanted, nil
}

// ViewFixedIPs renders a port's addresses. subnets must include those of its network.
func ViewFixedIPs(subnets []networkdb.Subnet, port *networkdb.Port) []FixedIP {
	return rest.Map(port.IPs, func(ip *netip.Addr) FixedIP {
		if subnet := networks.SubnetWith(subnets, port.NetworkID, *ip); subnet != nil {
			return FixedIP{subnet.ID, ip.String()}
		}
		// Only a change to network.flat leaves an address outside its subnet.
		return FixedIP{networks.FlatSubnetID(port.NetworkID), ip.String()}
	})
}

// Route is a static route in a request. A view can use vm.Route.
type Route struct {
	Destination string `json:"destination" is:"required,min=1"`
	NextHop     string `json:"nexthop"     is:"required,min=1"`
}

// Routes parses a list of routes.
func Routes(field string, given []Route) (routes []vm.Route, err error) {
	for _, item := range given {
		destination, destinationErr := CIDR(field, item.Destination)
		nextHop, err := Address(field, item.NextHop)
		route := vm.Route{Destination: destination, NextHop: nextHop}
		switch err := cmp.Or(destinationErr, err); {
		case err != nil:
			return nil, err
		case destination != destination.Masked():
			return nil, rest.Invalid(field, fmt.Sprintf("%s has host bits set; use %s", destination, destination.Masked()))
		case destination.Addr().Is4() != nextHop.Is4():
			return nil, rest.Invalid(field, fmt.Sprintf("%s and %s differ in their IP version", destination, nextHop))
		case slices.Contains(routes, route):
			return nil, rest.Invalid(field, fmt.Sprintf("the route to %s through %s is given twice", destination, nextHop))
		}
		routes = append(routes, route)
	}
	return routes, nil
}
