package serverapi

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"net/http"
	"slices"

	"github.com/ferry/ferry/api/compute/nova"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/groups"
	"github.com/ferry/ferry/catalog/interfaces"
	"github.com/ferry/ferry/catalog/servers"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/wire"
)

// Nova's power states.
const (
	powerNoState  = 0
	powerRunning  = 1
	powerPaused   = 3
	powerShutdown = 4
)

const rootDevice = "/dev/vda"

type serverView struct {
	nova.SummaryView
	Status     string                   `json:"status"`
	TenantID   string                   `json:"tenant_id"`
	UserID     string                   `json:"user_id"`
	Metadata   map[string]string        `json:"metadata"`
	HostID     string                   `json:"hostId"`
	Image      serverImage              `json:"image"`
	Flavor     serverFlavor             `json:"flavor"`
	Created    string                   `json:"created"`
	Updated    string                   `json:"updated"`
	Addresses  map[string][]addressView `json:"addresses"`
	AccessIPv4 string                   `json:"accessIPv4"`
	AccessIPv6 string                   `json:"accessIPv6"`
	DiskConfig string                   `json:"OS-DCF:diskConfig"`
	Progress   nova.Optional[int]       `json:"progress,omitzero"`
	Fault      *serverFault             `json:"fault,omitempty"`

	Locked       nova.Optional[bool]     `json:"locked,omitzero"`
	LockedReason nova.Optional[*string]  `json:"locked_reason,omitzero"`
	Description  nova.Optional[*string]  `json:"description,omitzero"`
	Tags         nova.Optional[[]string] `json:"tags,omitzero"`
	Certificates nova.Optional[*string]  `json:"trusted_image_certificates,omitzero"`
	Groups       nova.Optional[[]string] `json:"server_groups,omitzero"`
	*extendedView

	ports interfaces.Summary
}

// extendedView is left out of the reply to an update below 2.75.
type extendedView struct {
	KeyName        *string               `json:"key_name"`
	ConfigDrive    string                `json:"config_drive"`
	Zone           string                `json:"OS-EXT-AZ:availability_zone"`
	VMState        cloud.VMState         `json:"OS-EXT-STS:vm_state"`
	TaskState      *cloud.TaskState      `json:"OS-EXT-STS:task_state"`
	PowerState     int                   `json:"OS-EXT-STS:power_state"`
	LaunchedAt     *string               `json:"OS-SRV-USG:launched_at"`
	TerminatedAt   *string               `json:"OS-SRV-USG:terminated_at"`
	Volumes        []attachedVolume      `json:"os-extended-volumes:volumes_attached"`
	SecurityGroups []groupName           `json:"security_groups,omitempty"`
	HostStatus     nova.Optional[string] `json:"host_status,omitzero"`
	Hostname       nova.Optional[string] `json:"OS-EXT-SRV-ATTR:hostname,omitzero"`
	*placementView
	*bootView
}

// placementView is shown only to administrators.
type placementView struct {
	Host         *string `json:"OS-EXT-SRV-ATTR:host"`
	Hypervisor   *string `json:"OS-EXT-SRV-ATTR:hypervisor_hostname"`
	InstanceName string  `json:"OS-EXT-SRV-ATTR:instance_name"`
}

// bootView is shown only to administrators, from 2.3 on.
type bootView struct {
	ReservationID string  `json:"OS-EXT-SRV-ATTR:reservation_id"`
	LaunchIndex   int     `json:"OS-EXT-SRV-ATTR:launch_index"`
	KernelID      string  `json:"OS-EXT-SRV-ATTR:kernel_id"`
	RamdiskID     string  `json:"OS-EXT-SRV-ATTR:ramdisk_id"`
	RootDevice    string  `json:"OS-EXT-SRV-ATTR:root_device_name"`
	UserData      *string `json:"OS-EXT-SRV-ATTR:user_data"`
}

type reference struct {
	ID    string      `json:"id"`
	Links []rest.Link `json:"links"`
}

// serverImage is a link to the image, or "" for a server that boots from a volume.
type serverImage struct {
	reference
	onVolume bool
}

func (i serverImage) MarshalJSON() ([]byte, error) {
	if i.onVolume {
		return json.Marshal("")
	}
	return json.Marshal(i.reference)
}

// serverFlavor is a link to the flavor below 2.47, and a copy of its values from then on.
type serverFlavor struct {
	*reference
	*flavorCopy
}

type flavorCopy struct {
	OriginalName string            `json:"original_name"`
	VCPUs        int64             `json:"vcpus"`
	RAM          int64             `json:"ram"`
	Disk         int64             `json:"disk"`
	Ephemeral    int64             `json:"ephemeral"`
	Swap         int64             `json:"swap"`
	ExtraSpecs   map[string]string `json:"extra_specs"`
}

type serverFault struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
	Created string `json:"created"`
}

func (a *api) viewServer(r *nova.Request, s *serverdb.Server, host hostdb.Host, ports interfaces.Summary) serverView {
	admin := r.Caller.Admin()
	v := serverView{
		SummaryView: nova.SummaryView{ID: s.ID, Name: s.Name, Links: r.Links("servers", s.ID)},
		Status:      s.Status(),
		TenantID:    s.ProjectID,
		UserID:      s.UserID,
		Metadata:    nova.Object(s.Metadata),
		HostID:      hostID(s.ProjectID, s.Host),
		Image: serverImage{
			reference{s.Image.ID, []rest.Link{r.Bookmark("images", s.Image.ID)}}, s.Flavor.RootOnVolume,
		},
		Flavor:     viewServerFlavor(r, s.Flavor),
		Created:    rest.Seconds(s.CreatedAt),
		Updated:    rest.Seconds(s.UpdatedAt),
		Progress:   nova.When(slices.Contains([]string{"ACTIVE", "BUILD", "RESIZE", "VERIFY_RESIZE"}, s.Status()), 0),
		Addresses:  viewAddresses(ports, true),
		ports:      ports,
		AccessIPv4: s.AccessIPv4,
		AccessIPv6: s.AccessIPv6,
		DiskConfig: s.DiskConfig,

		Locked:       nova.When(r.Version >= 9, s.LockedBy != ""),
		Description:  nova.When(r.Version >= 19, s.Description),
		Tags:         nova.When(r.Version >= 26, nova.List(s.Tags)),
		Certificates: nova.When(r.Version >= 63, nova.Null),
		LockedReason: nova.When(r.Version >= 73, s.LockedReason),
		extendedView: &extendedView{
			Volumes:        []attachedVolume{},
			KeyName:        nova.Nullable(s.KeyName),
			SecurityGroups: viewGroups(ports),
			ConfigDrive:    "True",
			Zone:           a.zoneOf(s, host),
			VMState:        s.VMState,
			TaskState:      nova.Nullable(s.TaskState),
			PowerState:     powerState(s),
			LaunchedAt:     nova.NullableTime(s.LaunchedAt),
			TerminatedAt:   nova.NullableTime(s.TerminatedAt),
			HostStatus:     nova.When(r.Version >= 16 && admin, hostStatus(host)),
			Hostname:       nova.When(r.Version >= 3 && admin || r.Version >= 90, s.Hostname),
		},
	}
	if s.Fault != nil {
		v.Fault = &serverFault{http.StatusInternalServerError, s.Fault.For(admin), rest.Seconds(s.UpdatedAt)}
	}
	if admin {
		v.placementView = &placementView{nova.Nullable(s.Host), nova.Nullable(s.Host), vm.DomainName(s.ID)}
	}
	if admin && r.Version >= 3 {
		v.bootView = &bootView{
			ReservationID: s.ReservationID,
			LaunchIndex:   s.LaunchIndex,
			RootDevice:    rootDevice,
			UserData:      nova.Nullable(s.UserData),
		}
	}
	return v
}

func viewServerFlavor(r *nova.Request, f cloud.Flavor) serverFlavor {
	if r.Version < 47 {
		return serverFlavor{reference: &reference{f.ID, []rest.Link{r.Bookmark("flavors", f.ID)}}}
	}
	return serverFlavor{
		flavorCopy: &flavorCopy{f.Name, f.VCPUs, f.RAMMiB, f.RootGiB, f.EphemeralGiB, f.SwapMiB, nova.Object(f.ExtraSpecs)},
	}
}

func (a *api) zoneOf(s *serverdb.Server, host hostdb.Host) string {
	if s.Host == "" {
		return s.RequestedZone
	}
	return cmp.Or(host.Zone, a.DefaultZone)
}

// hostID lets a project see which of its servers share a host, without revealing the host's name.
func hostID(project, host string) string {
	if host == "" {
		return ""
	}
	sum := sha256.Sum224([]byte(project + host))
	return hex.EncodeToString(sum[:])
}

func powerState(s *serverdb.Server) int {
	switch {
	case s.Running && s.PausedState == cloud.Paused:
		return powerPaused
	case s.Running:
		return powerRunning
	case s.LaunchedAt == nil || s.VMState == cloud.Deleted:
		return powerNoState
	}
	return powerShutdown
}

func hostStatus(host hostdb.Host) string {
	switch {
	case host.Name == "":
		return ""
	case host.ForcedDown:
		return "DOWN"
	case host.Disabled:
		return "MAINTENANCE"
	case !host.Alive:
		return "UNKNOWN"
	}
	return "UP"
}

func (a *api) server(r *nova.Request) (serverdb.Server, error) {
	return servers.Get(a.DB.Read(r.Context()), r.Caller, r.Var("id"))
}

func (a *api) viewOneServer(r *nova.Request) (serverView, error) {
	server, host, err := servers.GetWithHost(a.DB.Read(r.Context()), r.Caller, r.Var("id"))
	if err != nil {
		return serverView{}, err
	}
	ports, err := a.portsOf(r, server.ID)
	view := a.viewServer(r, &server, host, ports)
	if err = cmp.Or(err, a.addVolumes(r, view)); err == nil && r.Version >= 71 {
		var ids []string
		ids, err = groups.IDsOfServer(a.DB.Read(r.Context()), server.ID)
		view.Groups = nova.When(true, nova.List(ids))
	}
	return view, err
}

func (a *api) showServer(r *nova.Request) (rest.Reply, error) {
	view, err := a.viewOneServer(r)
	return rest.OK("server", view), err
}

func (a *api) deleteServer(r *nova.Request) (rest.Reply, error) {
	return rest.Empty(http.StatusNoContent), nova.CallConductor(a.Base, r, wire.DeleteServer, serverRequest(r))
}
