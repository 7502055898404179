package compute

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/internal/wire"
)

type createRequest struct {
	Server     map[string]json.RawMessage `json:"server"`
	Hints      map[string]json.RawMessage `json:"os:scheduler_hints"`
	OtherHints map[string]json.RawMessage `json:"OS-SCH-HNT:scheduler_hints"`
}

type newServer struct {
	Name        string            `json:"name"`
	ImageRef    string            `json:"imageRef"`
	FlavorRef   rest.Text         `json:"flavorRef"`
	Zone        string            `json:"availability_zone"`
	Metadata    map[string]string `json:"metadata"`
	DiskConfig  string            `json:"OS-DCF:diskConfig"`
	Description optional[*string] `json:"description"`
	Tags        []string          `json:"tags"`
	Networks    json.RawMessage   `json:"networks"`
	MinCount    *rest.Int         `json:"min_count"`
	MaxCount    *rest.Int         `json:"max_count"`
	// Devices may hold only what clients add by themselves: the image as the local boot disk.
	Devices []json.RawMessage `json:"block_device_mapping_v2"`
}

// unsupportedAtCreate names what Nova takes and Ferry would have to drop. Each is refused unless it is empty.
var unsupportedAtCreate = map[string]string{
	"key_name": "keypairs", "user_data": "user data", "config_drive": "config drives", "personality": "file injection",
	"adminPass": "setting a guest's password", "security_groups": "security groups", "block_device_mapping": "volumes",
	"accessIPv4": "addresses", "accessIPv6": "addresses", "trusted_image_certificates": "signed images",
	"host": "naming a host at create", "hypervisor_hostname": "naming a host at create", "return_reservation_id": "multiple create",
}

func unsupported(field, feature string) error {
	return rest.Invalid(field, "Ferry does not support "+feature)
}

func isEmpty(value json.RawMessage) bool {
	return slices.Contains([]string{"", "null", `""`, "[]", "{}", "false", `"false"`, `"False"`}, strings.Join(strings.Fields(string(value)), ""))
}

func decodeNewServer(r *request) (newServer, error) {
	body, err := rest.Decode[createRequest](r.Request)
	switch {
	case err != nil:
		return newServer{}, err
	case body.Server == nil:
		return newServer{}, rest.Invalid("server", "it is required")
	case len(body.Hints)+len(body.OtherHints) > 0:
		return newServer{}, unsupported("os:scheduler_hints", "scheduler hints")
	}
	for _, field := range slices.Sorted(maps.Keys(unsupportedAtCreate)) {
		if !isEmpty(body.Server[field]) {
			return newServer{}, unsupported(field, unsupportedAtCreate[field])
		}
		delete(body.Server, field)
	}
	supported, err := json.Marshal(body.Server)
	if err != nil {
		return newServer{}, err
	}
	s, err := rest.Parse[newServer]("server", supported)
	if err != nil {
		return s, err
	}
	return s, cmp.Or(
		required("imageRef", s.ImageRef), required("flavorRef", s.FlavorRef), checkDiskConfig(s.DiskConfig),
		r.needs(19, "description", s.Description.present), r.needs(52, "tags", s.Tags != nil),
		checkNetworks(r, s.Networks), checkCount("min_count", s.MinCount), checkCount("max_count", s.MaxCount), s.checkDevices(),
	)
}

func required[T ~string](field string, value T) error {
	if value == "" {
		return rest.Invalid(field, "it is required, and must not be empty")
	}
	return nil
}

func checkDiskConfig(value string) error {
	if value != "" && value != "AUTO" && value != "MANUAL" {
		return rest.Invalid("OS-DCF:diskConfig", "it must be AUTO or MANUAL")
	}
	return nil
}

func checkNetworks(r *request, networks json.RawMessage) error {
	switch text := string(networks); {
	case text == "" && r.version >= 37:
		return rest.Invalid("networks", `it is required from microversion 2.37 on; give "none"`)
	case text == `"auto"` || text == `"none"`:
		return r.needs(37, "networks: "+text, true)
	case !isEmpty(networks):
		return unsupported("networks", "guest networks")
	}
	return nil
}

func checkCount(field string, count *rest.Int) error {
	if count != nil && *count != 1 {
		return rest.Invalid(field, "it must be 1, since Ferry creates one server for each request")
	}
	return nil
}

func (s *newServer) checkDevices() error {
	for _, encoded := range s.Devices {
		var device struct {
			UUID        string `json:"uuid"`
			Source      string `json:"source_type"`
			Destination string `json:"destination_type"`
		}
		if json.Unmarshal(encoded, &device) != nil || device.Source != "image" || device.Destination != "local" || device.UUID != idOf(s.ImageRef) {
			return unsupported("block_device_mapping_v2", "volumes, or disks beyond the flavor's")
		}
	}
	return nil
}

func (a *api) createServer(r *request) (rest.Reply, error) {
	s, err := decodeNewServer(r)
	if err != nil {
		return rest.Reply{}, err
	}
	created := struct {
		reference
		DiskConfig string `json:"OS-DCF:diskConfig"`
	}{reference{ID: uuid.NewString()}, cmp.Or(s.DiskConfig, "MANUAL")}
	err = tell(a, r, wire.CreateServer, wire.NewServer{
		Caller: r.Caller, ID: created.ID, Name: s.Name, Description: s.Description.value,
		FlavorID: idOf(string(s.FlavorRef)), ImageID: idOf(s.ImageRef), Zone: s.Zone,
		Metadata: s.Metadata, Tags: s.Tags, DiskConfig: created.DiskConfig,
	})
	if err != nil {
		return rest.Reply{}, err
	}
	created.Links = r.links("servers", created.ID)
	r.Writer.Header().Set("Location", created.Links[0].Href)
	return rest.OK("server", created).WithStatus(http.StatusAccepted), nil
}
