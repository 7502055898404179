package projectapi

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	"github.com/ferry/ferry/api/compute/nova"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/servers"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
)

type projectUsage struct {
	ProjectID string        `json:"tenant_id"`
	Start     string        `json:"start"`
	Stop      string        `json:"stop"`
	Hours     float64       `json:"total_hours"`
	VCPUHours float64       `json:"total_vcpus_usage"`
	RAMHours  float64       `json:"total_memory_mb_usage"`
	DiskHours float64       `json:"total_local_gb_usage"`
	Servers   []serverUsage `json:"server_usages,omitempty"`
}

type serverUsage struct {
	ID        string        `json:"instance_id"`
	Name      string        `json:"name"`
	ProjectID string        `json:"tenant_id"`
	Flavor    string        `json:"flavor"`
	VCPUs     int64         `json:"vcpus"`
	RAM       int64         `json:"memory_mb"`
	Disk      int64         `json:"local_gb"`
	State     cloud.VMState `json:"state"`
	StartedAt string        `json:"started_at"`
	EndedAt   *string       `json:"ended_at"`
	Hours     float64       `json:"hours"`
	Uptime    int64         `json:"uptime"`
}

// viewUsage counts a server's usage from its creation, as if it had always had its current flavor.
func viewUsage(s *serverdb.Server, start, stop time.Time) serverUsage {
	end := *cmp.Or(s.TerminatedAt, new(db.Now()))
	within := slices.MinFunc([]time.Time{end, stop}, time.Time.Compare).
		Sub(slices.MaxFunc([]time.Time{s.CreatedAt, start}, time.Time.Compare))
	view := serverUsage{
		ID: s.ID, Name: s.Name, ProjectID: s.ProjectID, Flavor: s.Flavor.Name, State: s.VMState,
		VCPUs: s.Flavor.VCPUs, RAM: s.Flavor.RAMMiB, Disk: s.Flavor.LocalRootGiB() + s.Flavor.EphemeralGiB,
		StartedAt: rest.Microseconds(s.CreatedAt), EndedAt: nova.NullableTime(s.TerminatedAt),
		Hours: max(within.Hours(), 0), Uptime: int64(end.Sub(s.CreatedAt).Seconds()),
	}
	if s.TerminatedAt != nil {
		view.State = "terminated"
	}
	return view
}

// findUsage adds up the usage of one page of servers. An empty project means all projects.
func (a *api) findUsage(r *nova.Request, project string) (usages []projectUsage, next string, err error) {
	start, startErr := r.QueryTime("start")
	stop, stopErr := r.QueryTime("end")
	page, pageErr := r.PageFrom(40)
	if err := cmp.Or(startErr, stopErr, pageErr); err != nil {
		return nil, "", err
	}
	now := db.Now()
	start, stop = cmp.Or(start, now), cmp.Or(stop, now)
	if stop.Before(start) {
		return nil, "", rest.Invalid("start", "it must not be later than end")
	}
	found, err := servers.ExistingDuring(a.DB.Read(r.Context()),
		project, servers.Period{Since: start, Before: stop}, page)
	for i := range found {
		s := viewUsage(&found[i], start, stop)
		if len(usages) == 0 || usages[len(usages)-1].ProjectID != s.ProjectID {
			usages = append(usages, projectUsage{
				ProjectID: s.ProjectID, Start: rest.Microseconds(start), Stop: rest.Microseconds(stop),
			})
		}
		u := &usages[len(usages)-1]
		u.Hours, u.VCPUHours = u.Hours+s.Hours, u.VCPUHours+s.Hours*float64(s.VCPUs)
		u.RAMHours, u.DiskHours = u.RAMHours+s.Hours*float64(s.RAM), u.DiskHours+s.Hours*float64(s.Disk)
		u.Servers = append(u.Servers, s)
	}
	return usages, nova.NextPage(r, page, found, func(s *serverdb.Server) string { return s.ID }), err
}

func (a *api) listUsage(r *nova.Request) (rest.Reply, error) {
	usages, next, err := a.findUsage(r, "")
	detailed, flagErr := r.QueryBool("detailed")
	for i := 0; i < len(usages) && !detailed; i++ {
		usages[i].Servers = nil
	}
	return nova.ListReply("tenant_usages", nova.List(usages), next), cmp.Or(err, flagErr)
}

func (a *api) showUsage(r *nova.Request) (rest.Reply, error) {
	if !r.Caller.CanSee(r.Var("id")) {
		return rest.Reply{}, r.Require(rest.Admin)
	}
	usages, next, err := a.findUsage(r, r.Var("id"))
	if len(usages) == 0 {
		return rest.OK("tenant_usage", struct{}{}), err
	}
	body := struct {
		Usage projectUsage `json:"tenant_usage"`
		Links []rest.Link  `json:"tenant_usage_links,omitempty"`
	}{Usage: usages[0]}
	if next != "" {
		body.Links = []rest.Link{{Rel: "next", Href: next}}
	}
	return rest.Reply{Status: http.StatusOK, Body: body}, err
}
