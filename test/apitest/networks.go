package apitest

import (
	"net/http"
	"strings"

	"github.com/stretchr/testify/require"
)

// SimulatedOVN is the setting that gives a simulated cloud the whole of Neutron's API.
const SimulatedOVN = `network.ovn_nb_connection="sim"`

// Neutron starts the path of each of Neutron's resources.
const Neutron = "/network/v2.0/"

// Resource is one of Neutron's, as one user sees it. Kind is its key in a body, such as "security_group".
type Resource struct {
	User
	Kind, ID string
}

func collection(kind string) string { return Neutron + strings.ReplaceAll(kind, "_", "-") + "s" }

// AskFor asks for a resource. fields is the inside of its JSON object.
func (u User) AskFor(kind, fields string) Reply {
	return u.Post(collection(kind), `{"`+kind+`": {`+fields+`}}`)
}

// Make makes a resource.
func (u User) Make(kind, fields string) Resource {
	u.T.Helper()
	return Resource{u, kind, u.AskFor(kind, fields).Want(http.StatusCreated).Text(kind + "/id")}
}

// Find returns one attribute of each resource that a query finds.
func (u User) Find(kind, query, attribute string) []string {
	u.T.Helper()
	return u.Get(collection(kind)+"?"+query).Want(http.StatusOK).Each(kind+"s", attribute)
}

// NewNetwork makes a network with one subnet.
func (u User) NewNetwork(name, cidr string) (network, subnet Resource) {
	u.T.Helper()
	network = u.Make("network", JSONf(`"name": %s`, name))
	return network, network.NewSubnet(cidr, "")
}

// AskForSubnet asks for a subnet of a network. more is further fields, each after a comma.
func (r Resource) AskForSubnet(cidr, more string) Reply {
	return r.AskFor("subnet", JSONf(`"network_id": %s, "cidr": %s`, r.ID, cidr)+more)
}

// NewSubnet makes a subnet of a network.
func (r Resource) NewSubnet(cidr, more string) Resource {
	r.T.Helper()
	return Resource{r.User, "subnet", r.AskForSubnet(cidr, more).Want(http.StatusCreated).Text("subnet/id")}
}

// AskForPort asks for a port on a network. more is further fields, each after a comma.
func (r Resource) AskForPort(more string) Reply {
	return r.AskFor("port", JSONf(`"network_id": %s`, r.ID)+more)
}

// NewPort makes a port on a network.
func (r Resource) NewPort(more string) Resource {
	r.T.Helper()
	return Resource{r.User, "port", r.AskForPort(more).Want(http.StatusCreated).Text("port/id")}
}

// Path is the resource's path.
func (r Resource) Path() string { return collection(r.Kind) + "/" + r.ID }

// As is the same resource, seen by another user.
func (r Resource) As(u User) Resource { return Resource{u, r.Kind, r.ID} }

// Show returns the resource's attributes.
func (r Resource) Show() Reply {
	r.T.Helper()
	return r.Get(r.Path()).Want(http.StatusOK).Part(r.Kind)
}

// IPs lists a port's addresses.
func (r Resource) IPs() []string { return r.Show().Each("fixed_ips", "ip_address") }

// AskToSet asks to change the given fields.
func (r Resource) AskToSet(fields string) Reply {
	return r.Do(http.MethodPut, r.Path(), `{"`+r.Kind+`": {`+fields+`}}`)
}

// Set changes the given fields, and returns the resource's attributes.
func (r Resource) Set(fields string) Reply {
	r.T.Helper()
	return r.AskToSet(fields).Want(http.StatusOK).Part(r.Kind)
}

// AskToDelete asks to delete the resource.
func (r Resource) AskToDelete() Reply { return r.Do(http.MethodDelete, r.Path(), "") }

// Delete deletes the resource.
func (r Resource) Delete() {
	r.T.Helper()
	r.AskToDelete().Want(http.StatusNoContent)
}

// RefusedAs requires an error of Neutron's with the given status and type.
func (r Reply) RefusedAs(status int, name string) Reply {
	r.t.Helper()
	require.Equal(r.t, name, r.Want(status).Text("NeutronError/type"), "%s: %s", r.request, r.Body)
	return r
}
