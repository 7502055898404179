package ferry

import (
	"cmp"
	"net/netip"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/servers"
	"github.com/ferry/ferry/catalog/traffic"
	"github.com/ferry/ferry/client"
)

func queryAddress(r *rest.Request, key string) (netip.Addr, error) {
	address, err := netip.ParseAddr(r.Query.Get(key))
	if err != nil || address.Zone() != "" {
		return address, rest.Invalid(key, "it must be one IP address, such as 192.0.2.7")
	}
	return address.Unmap(), nil
}

func readTrafficQuestion(r *rest.Request) (q traffic.Question, err error) {
	from, fromErr := queryAddress(r, "from")
	port, portErr := r.QueryCount("port")
	if r.Query.Has("to") {
		q.To, err = queryAddress(r, "to")
	}
	if err := cmp.Or(r.OnlyQuery("from", "to", "protocol", "port"), fromErr, portErr, err); err != nil {
		return q, err
	} else if q.To.IsValid() && q.To.Is4() != from.Is4() {
		return q, rest.Invalid("to", "it must be of the same IP version as from")
	}
	q.Caller = r.Caller
	q.Packet, err = traffic.NewPacket(from, cmp.Or(r.Query.Get("protocol"), "tcp"), port)
	return q, err
}

func (a *api) explainTraffic(r *rest.Request) (rest.Reply, error) {
	read := a.db.Read(r.Context())
	server, serverErr := servers.Get(read, r.Caller, r.Var("id"))
	q, err := readTrafficQuestion(r)
	if err := cmp.Or(serverErr, err); err != nil {
		return rest.Reply{}, err
	}
	q.Server = server
	rows, err := traffic.Read(read, q)
	if err != nil {
		return rest.Reply{}, err
	}
	answer, err := traffic.Explain(rows, q)
	view := client.TrafficAnswer{
		Allowed: answer.Allowed(), Service: q.Packet.Service(), From: q.Packet.Peer.String(),
		Source: answer.Source.String(), PortID: answer.PortID,
		OtherAddresses: rest.Map(answer.Others, (*netip.Addr).String),
		NearestRules:   rest.Map(answer.Misses, func(r *traffic.Rule) client.TrafficRule { return client.TrafficRule(*r) }),
		Rule:           (*client.TrafficRule)(answer.Rule),
		Checks: rest.Map(answer.Checks, func(c *traffic.Check) client.TrafficCheck {
			return client.TrafficCheck{Stage: string(c.Stage), Passed: c.Passed, Detail: c.Detail, Fix: c.Fix}
		}),
	}
	if answer.To.IsValid() {
		view.To = answer.To.String()
	}
	return rest.OK("traffic", view), err
}
