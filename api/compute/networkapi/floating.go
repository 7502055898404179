package networkapi

import (
	"cmp"
	"net/http"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/api/compute/nova"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/networks"
	"github.com/ferry/ferry/catalog/routers"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/internal/fault"
)

type floatingView struct {
	ID       string  `json:"id"`
	Pool     string  `json:"pool"`
	Address  string  `json:"ip"`
	Fixed    *string `json:"fixed_ip"`
	ServerID *string `json:"instance_id"`
}

// selectFloating starts a query for floatingView. A pool is an external network.
func selectFloating(read *gorm.DB) *gorm.DB {
	return read.Table("floating_ips f").
		Select("f.id, f.address, COALESCE(NULLIF(n.name, ''), n.id) AS pool, " +
			"NULLIF(f.fixed_address, '') AS fixed, NULLIF(p.server_id, '') AS server_id").
		Joins("JOIN networks n ON n.id = f.network_id LEFT JOIN ports p ON p.id = f.port_id").Order("f.ordinal")
}

func (a api) listFloating(r *nova.Request) (rest.Reply, error) {
	if err := r.WaitAsHeavy(); err != nil {
		return rest.Reply{}, err
	}
	views, err := db.All[floatingView](selectFloating(a.DB.Read(r.Context())).
		Where("f.project_id = ?", r.Caller.ProjectID))
	return rest.OK("floating_ips", append([]floatingView{}, views...)), err
}

func floatingReply(read *gorm.DB, id string) (rest.Reply, error) {
	view, err := db.One[floatingView](selectFloating(read).Where("f.id = ?", id),
		fault.New(fault.NotFound, "Floating IP %s could not be found.", id))
	return rest.OK("floating_ip", view), err
}

func (a api) showFloating(r *nova.Request) (rest.Reply, error) {
	floating, err := routers.FindFloating(a.DB.Read(r.Context()), r.Caller, r.Var("id"))
	if err != nil {
		return rest.Reply{}, err
	}
	return floatingReply(a.DB.Read(r.Context()), floating.ID)
}

func pools(read *gorm.DB) ([]networkdb.Network, error) {
	return db.All[networkdb.Network](read.Where("external").Order("ordinal"))
}

func (a api) listPools(r *nova.Request) (rest.Reply, error) {
	type view struct {
		Name string `json:"name"`
	}
	all, err := pools(a.DB.Read(r.Context()))
	return rest.OK("floating_ip_pools",
		rest.Map(all, func(n *networkdb.Network) view { return view{cmp.Or(n.Name, n.ID)} })), err
}

// choosePool finds a pool by its name or id. With neither it takes the only one, or else the one that has the name
// of Nova's default.
func choosePool(read *gorm.DB, name string) (string, error) {
	all, err := pools(read)
	if name == "" && len(all) == 1 {
		return all[0].ID, nil
	}
	wanted := cmp.Or(name, "public")
	named := slices.DeleteFunc(slices.Clone(all), func(n networkdb.Network) bool {
		return n.ID != wanted && n.Name != wanted
	})
	switch {
	case err != nil:
		return "", err
	case len(named) == 1:
		return named[0].ID, nil
	case name == "" && len(all) > 1 || len(named) > 1:
		return "", fault.New(fault.Invalid, "Several external networks could be meant. Give the id of one as the pool.")
	}
	return "", fault.New(fault.NotFound, "Floating IP pool not found: no external network is called %s.", wanted)
}

func (a api) allocateFloating(r *nova.Request) (reply rest.Reply, err error) {
	type allocation struct {
		Pool *string `json:"pool"`
	}
	var body allocation
	if r.ContentLength != 0 {
		body, err = rest.Decode[allocation](r.Request)
	}
	if err != nil {
		return reply, err
	}
	floating := networkdb.FloatingIP{Resource: networkdb.NewResource(r.Caller.ProjectID)}
	err = a.change(r, func(tx *gorm.DB) (err error) {
		if floating.NetworkID, err = choosePool(tx, rest.OrEmpty(body.Pool)); err != nil {
			return err
		}
		return routers.Allocate(tx, r.Caller, &floating, networks.FixedIP{})
	})
	if err != nil {
		return reply, err
	}
	r.SetAuditSubject(floating.ID)
	return floatingReply(a.DB.Read(r.Context()), floating.ID)
}

func (a api) releaseFloating(r *nova.Request) (rest.Reply, error) {
	return rest.Empty(http.StatusAccepted), a.change(r, func(tx *gorm.DB) error {
		floating, err := routers.FindFloating(tx, r.Caller, r.Var("id"))
		if err != nil {
			return err
		}
		return routers.Release(tx, &floating)
	})
}
