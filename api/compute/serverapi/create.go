package serverapi

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/ferry/ferry/api/compute/nova"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/wire"
)

type createRequest struct {
	Server     newServer                  `json:"server" is:"required"`
	Hints      map[string]json.RawMessage `json:"os:scheduler_hints"`
	OtherHints map[string]json.RawMessage `json:"OS-SCH-HNT:scheduler_hints"`
}

type newServer struct {
	placementFields
	Name        string                `json:"name" is:"required"`
	ImageRef    string                `json:"imageRef" is:"max=1024"`
	FlavorRef   rest.Text             `json:"flavorRef" is:"required,min=1"`
	Metadata    map[string]string     `json:"metadata"`
	DiskConfig  string                `json:"OS-DCF:diskConfig" enum:"AUTO MANUAL"`
	AccessIPv4  string                `json:"accessIPv4" is:"ipv4"`
	AccessIPv6  string                `json:"accessIPv6" is:"ipv6"`
	KeyName     *string               `json:"key_name"`
	UserData    *string               `json:"user_data" is:"base64,max=65535"`
	Description *string               `json:"description" from:"19"`
	Tags        []string              `json:"tags" from:"52"`
	Hostname    nova.Optional[string] `json:"hostname" from:"90"`
	// Networks is a list, or from 2.37 "auto" or "none".
	Networks          json.RawMessage `json:"networks"`
	MinCount          *rest.Int       `json:"min_count" is:"min=1,max=200"`
	MaxCount          *rest.Int       `json:"max_count" is:"min=1,max=200"`
	ReturnReservation rest.Bool       `json:"return_reservation_id"`
	// AdminPass goes on the config drive, as in Nova.
	AdminPass      *string         `json:"adminPass"`
	Mappings       []mapping       `json:"block_device_mapping_v2" is:"max=64"`
	LegacyMappings []legacyMapping `json:"block_device_mapping" is:"max=64"`
	SecurityGroups []groupName     `json:"security_groups" is:"max=64"`
	ConfigDrive    rest.Bool       `json:"config_drive"` // ignored, since every server has one
	Personality    json.RawMessage `json:"personality" before:"57" lacks:"file injection"`
	Certificates   json.RawMessage `json:"trusted_image_certificates" from:"63" lacks:"signed images"`
}

type networkRequest struct {
	UUID    string  `json:"uuid" is:"min=1"`
	FixedIP *string `json:"fixed_ip" is:"ip"`
	Port    *string `json:"port" is:"min=1"`
	Tag     string  `json:"tag" from:"32" is:"min=1,max=60"`
}

func (w *networkRequest) port() (cloud.PortRequest, error) {
	ip, _ := netip.ParseAddr(*cmp.Or(w.FixedIP, new(""))) // the schema has checked it
	request := cloud.PortRequest{NetworkID: w.UUID, IP: ip, PortID: *cmp.Or(w.Port, new("")), Tag: w.Tag}
	if w.Port == nil {
		return request, nova.Required("networks.uuid", w.UUID)
	} else if ip.IsValid() {
		return request, rest.Invalid("networks.fixed_ip", "it cannot be given with a port, which has its addresses already")
	}
	return request, nil
}

func passwordOrRandom(given *string) string { return *cmp.Or(given, new(rand.Text()[:12])) }

func (s *newServer) ports(r *nova.Request) ([]cloud.PortRequest, error) {
	anyNetwork := []cloud.PortRequest{{}}
	switch text := string(s.Networks); text {
	case "", "null":
		if r.Version >= 37 {
			return nil, rest.Invalid("networks", `it is required from microversion 2.37 on; give "auto", "none" or a list`)
		}
		return anyNetwork, nil
	case "[]":
		return anyNetwork, nil
	case `"auto"`:
		return anyNetwork, r.Needs(37, "networks: "+text, true)
	case `"none"`:
		return nil, r.Needs(37, "networks: "+text, true)
	}
	requested, err := rest.ParseAt[[]networkRequest](r.Version, "networks", s.Networks)
	if len(requested) > vm.MaxNICs {
		err = rest.Invalid("networks", "a server may have at most 16")
	}
	ports := rest.Map(requested, func(w *networkRequest) cloud.PortRequest {
		port, portErr := w.port()
		err = cmp.Or(err, portErr)
		return port
	})
	return ports, err
}

func (a *api) newServerMessage(r *nova.Request, body createRequest) (wire.NewServer, error) {
	s := &body.Server
	minCount := *cmp.Or(s.MinCount, new(rest.Int(1)))
	message := wire.NewServer{
		Caller:         r.Caller,
		ID:             uuid.NewString(),
		ReservationID:  "r-" + strings.ToLower(rand.Text()[:8]),
		MinCount:       int64(minCount),
		MaxCount:       int64(*cmp.Or(s.MaxCount, &minCount)),
		Name:           s.Name,
		Hostname:       s.Hostname.Value,
		Description:    s.Description,
		FlavorID:       nova.IDOf(string(s.FlavorRef)),
		Metadata:       s.Metadata,
		Tags:           s.Tags,
		DiskConfig:     cmp.Or(s.DiskConfig, "MANUAL"),
		AccessIPv4:     s.AccessIPv4,
		AccessIPv6:     s.AccessIPv6,
		KeyName:        *cmp.Or(s.KeyName, new("")),
		UserData:       *cmp.Or(s.UserData, new("")),
		AdminPass:      passwordOrRandom(s.AdminPass),
		SecurityGroups: rest.Map(s.SecurityGroups, func(g *groupName) string { return g.Name }),
	}
	var portsErr, placementErr error
	message.Ports, portsErr = s.ports(r)
	message.Placement, placementErr = s.placementOptions(r, body.Hints, body.OtherHints)
	err := cmp.Or(portsErr, placementErr, message.Validate(), cloud.CheckHostname(s.Hostname.Pointer()))
	switch {
	case err != nil:
	case message.MinCount > message.MaxCount:
		err = rest.Invalid("min_count", "it must not be more than max_count")
	case message.MaxCount > 1 &&
		slices.ContainsFunc(message.Ports, func(p cloud.PortRequest) bool { return p.IP.IsValid() }):
		err = rest.Invalid("fixed_ip", "several servers cannot share one")
	case message.MaxCount > 1 &&
		slices.ContainsFunc(message.Ports, func(p cloud.PortRequest) bool { return p.PortID != "" }):
		err = rest.Invalid("port", "several servers cannot share one")
	case message.MaxCount > 1 && message.Hostname != "":
		err = rest.Invalid("hostname", "several servers cannot share one")
	default:
		err = a.addDisks(r, s, &message)
	}
	return message, err
}

func (a *api) createServer(r *nova.Request) (rest.Reply, error) {
	body, err := rest.Decode[createRequest](r.Request)
	if err != nil {
		return rest.Reply{}, err
	}
	message, err := a.newServerMessage(r, body)
	if err == nil {
		err = nova.CallConductor(a.Base, r, wire.CreateServer, message)
	}
	if err != nil {
		return rest.Reply{}, err
	}
	r.SetAuditSubject(message.ID)
	if body.Server.ReturnReservation {
		return rest.OK("reservation_id", message.ReservationID).WithStatus(http.StatusAccepted), nil
	}
	created := struct {
		reference
		DiskConfig string      `json:"OS-DCF:diskConfig"`
		AdminPass  string      `json:"adminPass"`
		Groups     []groupName `json:"security_groups,omitempty"`
	}{reference{message.ID, r.Links("servers", message.ID)}, message.DiskConfig, message.AdminPass, nil}
	if a.NetworkStore.Settings.HasOVN() {
		// The server has been admitted, so a failed read must not make its owner ask for another.
		ports, _ := a.portsOf(r, message.ID)
		created.Groups = viewGroups(ports)
	}
	r.Writer.Header().Set("Location", created.Links[0].Href)
	return rest.OK("server", created).WithStatus(http.StatusAccepted), nil
}
