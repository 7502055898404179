package client

import (
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"
)

// Server is a virtual machine.
type Server struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	// Status is Nova's: BUILD, ACTIVE, SHUTOFF, PAUSED, SUSPENDED, REBOOT, HARD_REBOOT, RESIZE,
	// VERIFY_RESIZE, REVERT_RESIZE or ERROR.
	Status    string `json:"status"`
	Task      string `json:"task,omitempty"`
	Running   bool   `json:"running"`
	ProjectID string `json:"project_id"`
	// Host is shown only to administrators.
	Host   string `json:"host,omitempty"`
	Zone   string `json:"zone"`
	Flavor Flavor `json:"flavor"`
	// ImageID is "" if the server boots from a volume.
	ImageID   string    `json:"image_id"`
	CreatedAt time.Time `json:"created_at"`
	// Fault is why the status is ERROR.
	Fault    string            `json:"fault,omitempty"`
	Metadata map[string]string `json:"metadata,omitempty"`
	KeyName  string            `json:"key_name,omitempty"`
	Tags     []string          `json:"tags,omitempty"`
	// Addresses is keyed by network name.
	Addresses map[string][]string `json:"addresses,omitempty"`
	// FloatingAddresses are those of Addresses that are floating.
	FloatingAddresses []string `json:"floating_addresses,omitempty"`
	SecurityGroups    []string `json:"security_groups,omitempty"`
	VolumeIDs         []string `json:"volume_ids,omitempty"`
}

// AddressLines describes the server's addresses, with one line for each network.
func (s Server) AddressLines() (lines []string) {
	for _, network := range slices.Sorted(maps.Keys(s.Addresses)) {
		addresses := slices.Clone(s.Addresses[network])
		for i, address := range addresses {
			if slices.Contains(s.FloatingAddresses, address) {
				addresses[i] += " (floating)"
			}
		}
		lines = append(lines, strings.Join(addresses, ", ")+" on "+network)
	}
	return lines
}

// serverImage is a server's image. The Compute API shows "" in its place if the server boots from a volume.
type serverImage struct {
	ID string `json:"id"`
}

func (i *serverImage) UnmarshalJSON(data []byte) error {
	if string(data) == `""` {
		return nil
	}
	type plain serverImage
	return json.Unmarshal(data, (*plain)(i))
}

// novaServer is a server as the Compute API shows it.
type novaServer struct {
	ID        string      `json:"id"`
	Name      string      `json:"name"`
	Status    string      `json:"status"`
	Task      string      `json:"OS-EXT-STS:task_state"`
	Power     int         `json:"OS-EXT-STS:power_state"`
	ProjectID string      `json:"tenant_id"`
	Host      string      `json:"OS-EXT-SRV-ATTR:host"`
	Zone      string      `json:"OS-EXT-AZ:availability_zone"`
	Created   time.Time   `json:"created"`
	Image     serverImage `json:"image"`
	Flavor    struct {
		Flavor
		OriginalName string `json:"original_name"`
	} `json:"flavor"`
	Fault struct {
		Message string `json:"message"`
	} `json:"fault"`
	Metadata  map[string]string `json:"metadata"`
	KeyName   string            `json:"key_name"`
	Tags      []string          `json:"tags"`
	Addresses map[string][]struct {
		Address string `json:"addr"`
		Type    string `json:"OS-EXT-IPS:type"`
	} `json:"addresses"`
	Groups []struct {
		Name string `json:"name"`
	} `json:"security_groups"`
	Volumes []struct {
		ID string `json:"id"`
	} `json:"os-extended-volumes:volumes_attached"`
}

func (s novaServer) server() Server {
	s.Flavor.Name = s.Flavor.OriginalName
	server := Server{
		ID:        s.ID,
		Name:      s.Name,
		Status:    s.Status,
		Task:      s.Task,
		Running:   s.Power == 1,
		ProjectID: s.ProjectID,
		Host:      s.Host,
		Zone:      s.Zone,
		Flavor:    s.Flavor.Flavor,
		ImageID:   s.Image.ID,
		CreatedAt: s.Created,
		Fault:     s.Fault.Message,
		Metadata:  s.Metadata,
		KeyName:   s.KeyName,
	}
	if len(s.Tags) > 0 {
		server.Tags = s.Tags
	}
	for _, volume := range s.Volumes {
		server.VolumeIDs = append(server.VolumeIDs, volume.ID)
	}
	for network, addresses := range s.Addresses {
		for _, a := range addresses {
			if server.Addresses == nil {
				server.Addresses = map[string][]string{}
			}
			server.Addresses[network] = append(server.Addresses[network], a.Address)
			if a.Type == "floating" {
				server.FloatingAddresses = append(server.FloatingAddresses, a.Address)
			}
		}
	}
	slices.Sort(server.FloatingAddresses)
	for _, group := range s.Groups {
		if !slices.Contains(server.SecurityGroups, group.Name) {
			server.SecurityGroups = append(server.SecurityGroups, group.Name)
		}
	}
	return server
}

// ServerFilter narrows a list of servers. Its zero value matches every server of the user's project.
type ServerFilter struct {
	// Name must match exactly.
	Name, Status string
	// AllProjects and Host are for administrators.
	AllProjects bool
	Host        string
}

// Servers lists servers, newest first.
func (c *Client) Servers(ctx context.Context, filter ServerFilter) ([]Server, error) {
	query := queryOf("status", filter.Status, "host", filter.Host)
	if filter.Name != "" {
		query.Set("name", "^"+regexp.QuoteMeta(filter.Name)+"$")
	}
	if filter.AllProjects {
		query.Set("all_tenants", "true")
	}
	found, err := getAll(ctx, c, computeService, "/servers/detail", "servers", query, func(s novaServer) string {
		return s.ID
	})
	servers := make([]Server, len(found))
	for i, s := range found {
		servers[i] = s.server()
	}
	return servers, err
}

// queryOf builds a query from alternating keys and values, and leaves out the empty values.
func queryOf(pairs ...string) url.Values {
	query := url.Values{}
	for i := 0; i < len(pairs); i += 2 {
		if pairs[i+1] != "" {
			query.Set(pairs[i], pairs[i+1])
		}
	}
	return query
}

// Server finds a server by its id or its name. For an administrator it searches the other projects too, if
// the administrator's own has no match.
func (c *Client) Server(ctx context.Context, nameOrID string) (Server, error) {
	id := func(s Server) string { return s.ID }
	if nameOrID == "" {
		return exactlyOne("server", nameOrID, nil, id)
	}
	if isUUID(nameOrID) {
		s, err := get[novaServer](ctx, c, computeService, pathOf("servers", nameOrID), "server", nil)
		if !hasStatus(err, http.StatusNotFound) {
			return s.server(), err
		}
	}
	matches, err := c.Servers(ctx, ServerFilter{Name: nameOrID})
	if err == nil && len(matches) == 0 && c.isAdmin() {
		matches, err = c.Servers(ctx, ServerFilter{Name: nameOrID, AllProjects: true})
	}
	if err != nil {
		return Server{}, err
	}
	return exactlyOne("server", nameOrID, matches, id)
}

var isUUID = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`).MatchString

// NewServer describes a server to create.
type NewServer struct {
	Name     string `json:"name"`
	FlavorID string `json:"flavorRef"`
	// ImageID may be "" if the server boots from one of its Volumes.
	ImageID string `json:"imageRef"`
	Zone    string `json:"availability_zone,omitempty"`
	// Host is for administrators.
	Host string `json:"host,omitempty"`
	// Hints are scheduler hints, such as group or different_host.
	Hints map[string][]string `json:"-"`
	// KeyName names the keypair that may log in, and UserData goes to cloud-init.
	KeyName  string            `json:"key_name,omitempty"`
	UserData []byte            `json:"user_data,omitempty"`
	Metadata map[string]string `json:"metadata,omitempty"`
	Tags     []string          `json:"tags,omitempty"`
	// Ports are the server's interfaces. With none given, the cloud picks a network.
	Ports   []NewPort     `json:"-"`
	Volumes []BlockDevice `json:"-"`
	// SecurityGroups are names or ids, for the ports that are made with the server. With none, it is in "default".
	SecurityGroups []string `json:"-"`
}

// BlockDevice is a volume of a new server: the existing one that VolumeID names, or else a new one, which is empty
// unless it has an ImageID or a SnapshotID.
type BlockDevice struct {
	VolumeID, ImageID, SnapshotID string
	SizeGiB                       int64
	// Type is the name or the id of a new volume's type.
	Type string
	// Boot makes it the server's root disk.
	Boot                bool
	DeleteOnTermination bool
}

// novaMapping is a BlockDevice as the Compute API takes it.
type novaMapping struct {
	Source              string `json:"source_type"`
	Destination         string `json:"destination_type"`
	ID                  string `json:"uuid,omitempty"`
	BootIndex           int    `json:"boot_index"`
	SizeGiB             int64  `json:"volume_size,omitempty"`
	Type                string `json:"volume_type,omitempty"`
	DeleteOnTermination bool   `json:"delete_on_termination"`
}

func (d BlockDevice) mapping() novaMapping {
	m := novaMapping{
		Source: "blank", Destination: "volume", BootIndex: -1,
		SizeGiB: d.SizeGiB, Type: d.Type, DeleteOnTermination: d.DeleteOnTermination,
	}
	switch {
	case d.VolumeID != "":
		m.Source, m.ID = "volume", d.VolumeID
	case d.SnapshotID != "":
		m.Source, m.ID = "snapshot", d.SnapshotID
	case d.ImageID != "":
		m.Source, m.ID = "image", d.ImageID
	}
	if d.Boot {
		m.BootIndex = 0
	}
	return m
}

// NewPort is an interface on a network, or else the existing port that PortID names. Address is optional, and asks for
// a particular IP address on the network.
type NewPort struct {
	NetworkID string `json:"uuid,omitempty"`
	Address   string `json:"fixed_ip,omitempty"`
	PortID    string `json:"port,omitempty"`
}

// CreateServer asks for a server.
func (c *Client) CreateServer(ctx context.Context, server NewServer) (Request, error) {
	var body struct {
		Server struct {
			NewServer
			Networks json.RawMessage     `json:"networks"`
			Mappings []novaMapping       `json:"block_device_mapping_v2,omitempty"`
			Groups   []map[string]string `json:"security_groups,omitempty"`
		} `json:"server"`
		Hints map[string][]string `json:"os:scheduler_hints,omitempty"`
	}
	body.Server.NewServer, body.Server.Networks, body.Hints = server, json.RawMessage(`"auto"`), server.Hints
	if len(server.Ports) > 0 {
		body.Server.Networks, _ = json.Marshal(server.Ports) // Strings always encode.
	}
	for _, group := range server.SecurityGroups {
		body.Server.Groups = append(body.Server.Groups, map[string]string{"name": group})
	}
	for _, device := range server.Volumes {
		body.Server.Mappings = append(body.Server.Mappings, device.mapping())
	}
	reply, id, err := do[map[string]novaServer](ctx, c, call{
		method: http.MethodPost, service: computeService, path: "/servers", body: body,
	})
	return Request{ID: id, ServerID: reply["server"].ID}, err
}

// DeleteServer asks for a server to be deleted, whatever its state.
func (c *Client) DeleteServer(ctx context.Context, serverID string) (Request, error) {
	_, id, err := do[json.RawMessage](ctx, c, call{
		method: http.MethodDelete, service: computeService, path: pathOf("servers", serverID),
	})
	return Request{ID: id, ServerID: serverID}, err
}

func actionCall(serverID, name string, args map[string]string) call {
	return call{
		method: http.MethodPost, service: computeService, path: pathOf("servers", serverID, "action"),
		body: map[string]map[string]string{name: args},
	}
}

func (c *Client) act(ctx context.Context, serverID, name string, args map[string]string) (Request, error) {
	_, id, err := do[json.RawMessage](ctx, c, actionCall(serverID, name, args))
	return Request{ID: id, ServerID: serverID}, err
}

// Act asks for one of Nova's server actions that take no arguments, such as pause or resume.
func (c *Client) Act(ctx context.Context, serverID, action string) (Request, error) {
	return c.act(ctx, serverID, action, nil)
}

// Start asks for a stopped server to be started.
func (c *Client) Start(ctx context.Context, serverID string) (Request, error) {
	return c.act(ctx, serverID, "os-start", nil)
}

// Stop asks for a server to be shut down.
func (c *Client) Stop(ctx context.Context, serverID string) (Request, error) {
	return c.act(ctx, serverID, "os-stop", nil)
}

// Reboot asks the guest to restart, or if hard is set cuts its power and starts it again.
func (c *Client) Reboot(ctx context.Context, serverID string, hard bool) (Request, error) {
	return c.act(ctx, serverID, "reboot", map[string]string{"type": map[bool]string{false: "SOFT", true: "HARD"}[hard]})
}

// Resize asks for a move to another flavor. It ends in VERIFY_RESIZE.
func (c *Client) Resize(ctx context.Context, serverID, flavorID string) (Request, error) {
	return c.act(ctx, serverID, "resize", map[string]string{"flavorRef": flavorID})
}

// Migrate asks for a move to host, or, given "", to the host that the scheduler picks. It ends in VERIFY_RESIZE.
func (c *Client) Migrate(ctx context.Context, serverID, host string) (Request, error) {
	if host == "" {
		return c.act(ctx, serverID, "migrate", nil)
	}
	return c.act(ctx, serverID, "migrate", map[string]string{"host": host})
}

// Confirm asks for a move to be made final.
func (c *Client) Confirm(ctx context.Context, serverID string) (Request, error) {
	return c.act(ctx, serverID, "confirmResize", nil)
}

// Revert asks for a move to be taken back. What the guest has written since the move is dropped.
func (c *Client) Revert(ctx context.Context, serverID string) (Request, error) {
	return c.act(ctx, serverID, "revertResize", nil)
}

// ConsoleLog returns the end of what the guest has printed on its serial port since it was last started.
func (c *Client) ConsoleLog(ctx context.Context, serverID string) (string, error) {
	reply, _, err := do[map[string]string](ctx, c, actionCall(serverID, "os-getConsoleOutput", map[string]string{}))
	return reply["output"], err
}
